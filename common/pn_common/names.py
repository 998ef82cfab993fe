"""Slots and bidders, matched by their names as people type them."""

import unicodedata
from collections.abc import Iterable, Sequence

from pn_common.tables import fold, quote


def spelling(bidder: str) -> str:
    """The same for `Acme` and `acme`. Codes with digits can differ by case alone, and are kept."""
    word = unicodedata.normalize("NFKC", bidder).casefold().rstrip(".")
    return word if word.replace(" ", "").isalpha() else bidder


def spelled_twice(bidders: Iterable[str]) -> str | None:
    """A complaint if one auction has a bidder in two spellings, which would bid against itself."""
    spellings: dict[str, str] = {}
    for bidder in bidders:
        if (other := spellings.setdefault(spelling(bidder), bidder)) != bidder:
            return (
                f"{quote(other)} and {quote(bidder)} look like one bidder; spell it in one way, "
                "or rename one of them"
            )
    return None


class Names:
    """Finds a slot or bidder by its name as someone typed it, where only one can be meant."""

    def __init__(self, names: Sequence[str]) -> None:
        self._exact = {name.casefold(): name for name in names}
        self._folded: dict[str, str | None] = {}
        for name in names:
            self._folded[fold(name)] = None if fold(name) in self._folded else name
        self._folded.pop("", None)

    def find(self, typed: str) -> str | None:
        return self._exact.get(typed.casefold()) or self._folded.get(fold(typed))
