"""A file's bytes as text, and users' text as it is compared and shown."""

import bz2
import gzip
import io
import json
import lzma
import re
import unicodedata
import zlib
from collections.abc import Callable, Iterator, Mapping
from compression import zstd
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any
from zipfile import BadZipFile, ZipFile

from charset_normalizer import from_bytes

from pn_common.errors import InvalidInputError

MAX_FILE_BYTES = 2**30
ZIP, OLD_WORKBOOK, PARQUET = b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1"
ZSTANDARD = b"\x28\xb5\x2f\xfd"
"""The first bytes of each kind of file."""
_CODEC_ERRORS = BadZipFile, zlib.error, lzma.LZMAError, zstd.ZstdError
ARCHIVE_ERRORS = *_CODEC_ERRORS, EOFError, OSError, RuntimeError, ValueError
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_LEFTOVERS = re.compile(r"\x00|\x1b\[[0-9;]{0,20}m")
"""The padding of fixed-width exports, and the colours of text copied from a terminal."""
_UNIT = re.compile(r"[(\[](?:[A-Z]{3}|[$€£¥%])[)\]]$")
_NOT_A_LETTER = re.compile(r"[\W_]+")
_NOT_SPACE = re.compile(r"\S")
_FORMULA = re.compile(r"'*[=+\-@]")


def _unzip(file: IO[bytes]) -> IO[bytes]:
    """The only table in an archive. Google Forms and Qualtrics zip their exports."""
    archive = ZipFile(file)
    names = [name for name in archive.namelist() if not name.startswith("__MACOSX")]
    if len(tables := [name for name in names if name.lower().endswith((".csv", ".tsv"))]) != 1:
        raise BadZipFile("it must hold exactly one CSV or TSV file; unpack it")
    return archive.open(tables[0])


UNPACKERS: Mapping[bytes, Callable[..., Any]] = {
    ZIP: _unzip,
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
    ZSTANDARD: zstd.open,
}


def unpacked(file: IO[bytes]) -> Any:
    """The first bytes tell whether a file is compressed, since exports are often misnamed."""
    start = file.read(8)
    file.seek(0)
    return next(
        (unpack(file) for kind, unpack in UNPACKERS.items() if start.startswith(kind)), file
    )


def read_text(path: Path) -> str:
    """A file in UTF-8, UTF-16 or Windows-1252, with accents composed. It may be compressed."""
    with path.open("rb") as file:
        content = file.read(MAX_FILE_BYTES + 1)
    with suppress(*ARCHIVE_ERRORS):
        content = unpacked(io.BytesIO(content)).read(MAX_FILE_BYTES + 1)
    if len(content) > MAX_FILE_BYTES:
        raise InvalidInputError(f"{path} is larger than 1 GiB; split it")
    if content.startswith((*UNPACKERS, OLD_WORKBOOK, PARQUET)):
        raise InvalidInputError(f"{path} is a workbook or an archive; save its table as CSV")
    return decode(content, path)


def decode(content: bytes, path: Path) -> str:
    # The first that decodes, not the library's likeliest: that is often wrong about short UTF-8.
    matches = from_bytes(
        content, cp_isolation=_ENCODINGS, threshold=100, preemptive_behaviour=False
    )
    match = min(matches, key=lambda match: _ENCODINGS.index(match.encoding), default=None)
    if match is None:
        raise InvalidInputError(f"{path} is not text; save it as UTF-8")
    text = str(match)
    if "\0" in text or "\x1b" in text:
        text = _LEFTOVERS.sub("", text)
    return unicodedata.normalize("NFC", text)


def is_json_list(text: str) -> bool:
    return re.match(r"\s*\[\s*[{\]]", text) is not None


def is_json(text: str) -> bool:
    """Also with a comment above it, so that the message is about JSON and not about a header."""
    return is_json_list(text) or re.search(r'(?m)\A\s*\{\s*"|^\{"[^"]', text[:1000]) is not None


def json_records(text: str, **decoding: Any) -> Iterator[Any]:
    """Of a file that has one value, a list of them, or one on each line."""
    decoder, end = json.JSONDecoder(**decoding), 0
    while start := _NOT_SPACE.search(text, end):
        given, end = decoder.raw_decode(text, start.start())
        yield from given if isinstance(given, list) else [given]


def fold(name: str) -> str:
    """A name without its case, spaces and punctuation: `Votes A` and `votes_a` fold alike."""
    return _NOT_A_LETTER.sub("", unicodedata.normalize("NFKC", name).casefold())


def bare(title: str) -> str:
    """A header without the unit that may end it, as in `Share (%)`."""
    return _UNIT.sub("", title).strip()


def quote(text: str) -> str:
    """A user's text for a message: short, and with control characters spelled out."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listed(texts: list[str], most: int, gap: str = ", ") -> str:
    more = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return gap.join(map(quote, texts[:most])) + more or "none"


@contextmanager
def explained(where: str = "", hint: str = "") -> Iterator[None]:
    """Puts the place before the message of any refusal inside, and a hint after it."""
    try:
        yield
    except InvalidInputError as error:
        message = f"{where}: " * bool(where) + str(error) + f" ({hint})" * bool(hint)
        raise type(error)(message) from None


def guard_formula(text: str) -> str:
    """Text that a spreadsheet shows as it is and never runs. `unguard_formula` undoes it."""
    return "'" + text if _FORMULA.match(text) else text


def unguard_formula(cell: str) -> str:
    return cell[1:] if cell[:1] == "'" and _FORMULA.match(cell) else cell
