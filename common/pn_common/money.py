"""Money is in units of the currency in files, and in whole micros on the wire."""

from decimal import Decimal

MICROS_PER_UNIT = 1_000_000
MAX_MICROS = 2**63 - 1
MAX_AMOUNT = Decimal(MAX_MICROS) / MICROS_PER_UNIT


def to_micros(amount: Decimal) -> int:
    """The nearest whole number of micros."""
    return round(amount * MICROS_PER_UNIT)


def in_units(micros: float) -> str:
    """An amount as text, to the micro."""
    return f"{Decimal(micros) / MICROS_PER_UNIT:,.6f}"


def in_short_units(micros: float) -> str:
    """As `in_units`, without the zeros that end it."""
    return in_units(micros).rstrip("0").removesuffix(".")
