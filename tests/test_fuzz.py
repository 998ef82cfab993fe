"""Damaged input gives a result or an error meant for users, and gives it quickly.

Each reader gets a few hundred seeded mutations here, and `make fuzz` gives it minutes.
"""

import hashlib
import itertools
import os
import random
import re
import shutil
import time
from contextlib import suppress

import pytest
from google.protobuf.message import DecodeError

from pn_client.files.bid_csv import read_bid_table
from pn_client.files.bid_json import read_bid_json
from pn_client.files.label_reader import LabelFile
from pn_common.columns import Choices
from pn_common.errors import PreferenceNetError
from pn_common.tables import read_text
from pn_core.auction_log.files import read_entries
from pn_core.auction_log.replay import Comparison, replay
from pn_core.bundles.models import Models
from pn_core.bundles.versions import MANIFEST
from pn_server.api.describe import mechanism_message
from pn_server.api.label_messages import Intake
from pn_server.api.wire import read_request, write_result
from pn_server.engine.registry import Registry
from pn_trainer.specs.reading import read_spec
from pn_trainer.traffic.bid_log import read_bid_log
from pn_trainer.traffic.log_columns import LogColumns
from preferencenet.v1 import auction_pb2, labels_pb2
from tests.support.labelling import ROOT, verdict
from tests.test_stored_formats import STORED

SECONDS = float(os.environ.get("FUZZ_SECONDS", 0))
MODELS = Models(STORED / "models")
FEED = MODELS.open("feed-regretnet")
MECHANISM = mechanism_message(FEED, None)
TOKENS = [
    *[
        "0",
        "-0",
        "-1",
        "1e999",
        "1e-999",
        "1e99999999",
        "9e18",
        "nan",
        "NaN",
        "inf",
        "null",
        "true",
        '""',
        "[]",
        "{}",
        "[[0,1]]",
        "1,5",
        "1.000",
        "50%",
        "$1",
        "=1+1",
        "../..",
        '"../x"',
        '"',
        "'",
        ",",
        ";",
        "#",
        "\\u0000",
        "\\ud800",
        "٣",
        "²",
        "\ufeff",
        "fair",
        "women",
        "a_0_0",
    ],
    *("", "\n", "\r", "\t", "\0", "9" * 20, "9" * 5000, "[" * 2000, "x" * 200_000),
]


def mutated(content, rng):
    for _ in range(rng.choice([1, 1, 2, 4])):
        words = [*re.finditer(rb'"[^"]*"|[\w.%-]+', content), *re.finditer(rb"\[[^][]*\]", content)]
        start = rng.randrange(len(content) + 1)
        end = start + rng.choice([0, 1, 1, 8])
        if words and rng.random() < 0.7:
            start, end = rng.choice(words).span()
        pieces = [rng.choice(TOKENS).encode()] * 3 + [rng.randbytes(1), content[start:end] * 2]
        pieces += [rng.choice(words).group()] if words else []
        content = content[:start] + rng.choice(pieces) + content[end:]
    return content


def mutated_message(message, rng):
    """With some fields at extremes, and sometimes damaged bytes as well."""
    message = type(message).FromString(message.SerializeToString())
    extremes = [0, 1, -1, 3, 2**31 - 1, 2**53 + 1, 2**63 - 1, -(2**63), 2**64 - 1, 1e308, 0.5]
    extremes += [float("nan"), float("inf"), True, *TOKENS[-30:]]

    def shake(part):
        field = rng.choice(part.DESCRIPTOR.fields)
        value = getattr(part, field.name)
        if field.message_type and field.message_type.GetOptions().map_entry:
            value[rng.choice(["women", "men", "", "other"])] = rng.choice(extremes)
        elif field.message_type and field.is_repeated:
            shake(rng.choice([*value, None]) or value.add())
        elif field.message_type:
            shake(value)
        elif field.is_repeated:
            value[rng.randrange(5) : rng.randrange(5)] = [rng.choice(extremes)]
        else:
            setattr(part, field.name, rng.choice(extremes))

    for _ in range(rng.randrange(12)):
        with suppress(TypeError, ValueError, OverflowError):
            shake(message)
    content = message.SerializeToString()
    return mutated(content, rng) if rng.random() < 0.3 else content


def auction_request(path):
    with suppress(DecodeError):
        request = read_request(auction_pb2.RunAuctionRequest.FromString(path.read_bytes()))
        result = FEED.run_one(request)
        write_result(auction_pb2.RunAuctionResponse(), request, result)
        bids = {bid.bidder_id: bid.price_micros for bid in request.bids}
        for award in result.awards:
            floor = request.floor_micros.get(award.slot_id, 0)
            assert floor <= award.price_micros <= bids[award.bidder_id][award.slot_id]


def label_request(path):
    with suppress(DecodeError):
        label = labels_pb2.Label.FromString(path.read_bytes())
        Intake(FEED.auction).labels([label])
        assert 0 <= FEED.score(*Intake(FEED.auction).arrays([label.a])) <= 1


def manifest(path):
    """Under the name that its hash gives it, or no field would be read."""
    home = path.with_name("models")
    shutil.rmtree(home, ignore_errors=True)
    version = f"1-{hashlib.sha256(path.read_bytes()).hexdigest()[:12]}"
    folder = home / FEED.name / version
    shutil.copytree(MODELS.folder(FEED.name, FEED.version), folder, copy_function=os.symlink)
    path.replace(folder / MANIFEST)
    mechanism_message(Registry(Models(home)).stored(FEED.name, version), None)


def rollout(path):
    home = path.with_name("models") / FEED.name
    home.mkdir(parents=True, exist_ok=True)
    path.replace(home / "current.json")
    assert not Registry(Models(home.parent)).routes


def auction_log(path):
    for replayed in replay(read_entries(path), MODELS, None):
        Comparison().add(*replayed)


def example(name):
    return (ROOT / "examples" / name).read_bytes()


BIDS = b"auction,bidder,slot,bid,floor\n1,acme,women,0.9,0.1\n1,zenith,men,1.25,\n2,acme,men,3,0\n"
READERS = {
    "auction request": (auction_request, read_bid_json(ROOT, example("bids.json").decode())[0][0]),
    "label request": (label_request, verdict("id", labeller_id="example")),
    "label file": (lambda path: list(LabelFile(path, MECHANISM)), example("labels.csv")),
    "bid table": (lambda path: read_bid_table(path, read_text(path), MECHANISM, Choices()), BIDS),
    "bid JSON": (lambda path: read_bid_json(path, read_text(path)), example("bids.json")),
    "bid log": (lambda path: read_bid_log(path, LogColumns(), FEED.auction.slots), BIDS),
    "spec": (read_spec, example("feed-regretnet.toml")),
    "manifest": (manifest, FEED.files[MANIFEST]),
    "rollout": (rollout, (MODELS.folder(FEED.name) / "current.json").read_bytes()),
    "auction log": (auction_log, next(STORED.glob("auctions/*")).read_bytes().splitlines(True)[0]),
}


@pytest.mark.parametrize("name", READERS)
def test_a_reader_survives(name, tmp_path):
    read, sound = READERS[name]
    mutate = mutated if isinstance(sound, bytes) else mutated_message
    path, until_s, accepted = tmp_path / "input", time.monotonic() + SECONDS, 0
    for seed in itertools.count():
        if seed >= 100 and time.monotonic() > until_s:
            break
        path.write_bytes(mutate(sound, random.Random(seed)))
        started_s = time.process_time()
        try:
            read(path)
            accepted += 1
        except PreferenceNetError:
            pass
        except Exception as error:
            error.add_note(f"from seed {seed}")
            raise
        assert not SECONDS or time.process_time() < started_s + 2, f"seed {seed} is slow"
    print(f"{name}: {seed:,} inputs, {accepted:,} accepted")
    assert accepted


@pytest.mark.parametrize("value", [b"[" * 2000, b"9" * 5000], ids=["deep", "long"])
@pytest.mark.parametrize(("name", "start"), [("spec", b"name = "), ("manifest", b'{"spec": ')])
def test_a_value_beyond_pythons_limits_is_refused(name, start, value, tmp_path):
    (tmp_path / "input").write_bytes(start + value)
    with pytest.raises(PreferenceNetError, match=r"not valid TOML|not a bundle's manifest"):
        READERS[name][0](tmp_path / "input")


@pytest.mark.parametrize("name", [rb"../current.json", rb"/etc/hostname", rb"a\u0000b", b".."])
def test_a_manifest_names_only_files_of_its_own_folder(name, tmp_path):
    (tmp_path / "input").write_bytes(FEED.files[MANIFEST].replace(b"record.json", name))
    with pytest.raises(PreferenceNetError, match="outside the bundle"):
        manifest(tmp_path / "input")
