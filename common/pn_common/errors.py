"""Errors whose message is meant for the user: each names the cause and, if it can, the remedy."""

import difflib
from collections.abc import Iterable


class PreferenceNetError(Exception):
    """A failure that a command prints without a traceback."""


class InvalidInputError(PreferenceNetError):
    """A request, file or option that cannot be used as it is."""


class NotFoundError(PreferenceNetError):
    """A mechanism, version or store that does not exist."""


class BrokenBundleError(PreferenceNetError):
    """A bundle that is incomplete, altered or in an unknown format."""


def nearest(word: str, known: Iterable[str]) -> str:
    """The known word most like a mistyped one."""
    return difflib.get_close_matches(word.lower(), list(known), n=1, cutoff=0)[0]
