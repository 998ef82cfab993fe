"""The random code that a person's answers are stored under, and erased by."""

import re
import secrets

CODE_PATTERN = r"s(?:-[a-z2-9]{4}){3}"
_LETTERS = "abcdefghjkmnpqrstuvwxyz23456789"
"""Without those that are mistaken for one another."""


def new_code() -> str:
    groups = ("".join(secrets.choice(_LETTERS) for _ in range(4)) for _ in range(3))
    return "-".join(["s", *groups])


def tidy_code(labeller_id: str) -> str:
    """A code in lower case, however it was copied down. Any other id is left as it is."""
    lowered = labeller_id.strip().lower()
    return lowered if re.fullmatch(CODE_PATTERN, lowered) else labeller_id
