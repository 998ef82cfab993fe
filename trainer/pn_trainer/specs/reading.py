"""Reading a spec from its file, or from the manifest that it was stored in."""

import tomllib
from decimal import Decimal
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from pn_common.errors import InvalidInputError
from pn_common.text import read_text
from pn_core.settings import complaints, require
from pn_trainer.specs.common import Spec
from pn_trainer.specs.ranked import RankedSpec
from pn_trainer.specs.slots import SlotsSpec


def parse_spec(table: dict[str, Any]) -> Spec:
    """The spec of whichever format the `[auction]` table describes."""
    auction = table.get("auction")
    ranked = isinstance(auction, dict) and "positions" in auction
    return (RankedSpec if ranked else SlotsSpec).model_validate(table)


def _decimal(text: str) -> Decimal:
    """Turning 1e99999999 into a whole number would take hours."""
    number = Decimal(text)
    require(abs(number.adjusted()) < 100, f"the number {text[:30]} is out of range")
    return number


def read_spec(path: Path) -> Spec:
    """Read a TOML spec. A relative `values.log` is relative to the spec's folder."""
    try:
        table = tomllib.loads(read_text(path), parse_float=_decimal)
        spec = parse_spec(table)
    except ValidationError as error:
        raise InvalidInputError(f"{path}: {complaints(error)}") from None
    except (ValueError, ArithmeticError, RecursionError) as error:
        raise InvalidInputError(f"{path} is not valid TOML: {error}") from None
    if spec.values.log is None:
        return spec
    log = (path.parent / spec.values.log.expanduser()).resolve()
    return spec.model_copy(update={"values": spec.values.model_copy(update={"log": log})})


def read_slots_spec(path: Path) -> SlotsSpec:
    spec = read_spec(path)
    if not isinstance(spec, SlotsSpec):
        raise InvalidInputError(f"{path} is a ranked auction, and this command is for slots")
    return spec
