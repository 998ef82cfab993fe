"""What every table of settings shares: strict keys, and complaints in plain words."""

import re
from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from pn_common.errors import nearest

NAME_PATTERN = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")
"""Mechanism and version names: each is one folder name inside the models folder."""


def require(holds: object, complaint: str) -> None:
    if not holds:
        raise ValueError(complaint)


def distinct(names: Sequence[str]) -> bool:
    return len({name.casefold() for name in names}) == len(names)


def lowered(word: Any) -> Any:
    return word.strip().lower() if isinstance(word, str) else word


def _currency_code(code: str) -> str:
    require(re.fullmatch("[A-Za-z]{3}", code), 'give a three-letter code, such as "USD"')
    return code.upper()


AnyCase = BeforeValidator(lowered)
Chance = Annotated[float, Field(gt=0, le=1)]
Share = Annotated[float, Field(ge=0, le=1)]
Id = Annotated[str, Field(min_length=1, max_length=128)]
Currency = Annotated[str, AfterValidator(_currency_code)]


class Section(BaseModel):
    """One table of a spec file."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                hint = nearest(key, cls.model_fields)
                raise ValueError(f'unknown key "{key}"; the nearest known one is "{hint}"')
        return given


def complaints(error: ValidationError) -> str:
    """Pydantic's complaints as `table.key: cause`, without the names of Python types."""
    causes: dict[str, dict[str, None]] = {}
    for problem in error.errors():
        keys = [
            key
            for key in problem["loc"]
            if isinstance(key, str) and key.isidentifier() and key != "int"
        ]
        cause = problem["msg"].removeprefix("Value error, ").replace("valid tuple", "list")
        causes.setdefault(".".join(keys), {})[cause] = None
    return "; ".join(
        (f"{key}: " if key else "") + ", or ".join(cause) for key, cause in causes.items()
    )
