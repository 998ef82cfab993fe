"""A spec's `[values.columns]`, so that an export is read for serving as it was for training."""

import tomllib
from pathlib import Path
from typing import Any

from pn_common.columns import Choices, Column
from pn_common.currencies import MICROS_IN
from pn_common.errors import InvalidInputError
from pn_common.text import read_text


def with_spec_columns(choices: Choices, spec: Path) -> Choices:
    """What `choices` says takes the place of what the spec says."""
    try:
        named = dict(tomllib.loads(read_text(spec))["values"].get("columns", {}))
        named |= named.pop("attributes", {}) | named.pop("context", {})
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        cause = "it has no [values]" if isinstance(error, KeyError) else error
        raise InvalidInputError(f"{spec} is not a spec: {cause}") from None
    named.pop("time", None)  # The server runs each auction now, whenever it was logged.
    unit, ignore = str(named.pop("unit", "")).lower(), named.pop("ignore", [])
    if unit and unit not in MICROS_IN:
        raise InvalidInputError(f"{spec}: the unit must be units, cents or micros")
    given = {role: _columns(spec, role, value) for role, value in named.items()}
    return Choices(
        given | dict(choices.given),
        [*_columns(spec, "ignore", ignore), *choices.ignore],
        choices.unit or unit or None,
    )


def _columns(spec: Path, role: str, value: Any) -> list[Column]:
    columns = value if isinstance(value, list) else [value]
    if not all(type(each) in (str, int) for each in columns):
        raise InvalidInputError(f"{spec}: columns.{role} must be a header or a position")
    return columns
