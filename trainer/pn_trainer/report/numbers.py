"""Numbers as a reader expects them: enough digits to tell them apart, and never an exponent."""

import math

from pn_common.money import in_units


def decimals_for(value: float, digits: int = 4) -> int:
    """How many decimals show this many significant digits; for money under 1,000, at least two."""
    if not value or not math.isfinite(value):
        return 0
    decimals = digits - 1 - math.floor(math.log10(abs(value)))
    return min(max(decimals, 2 if abs(value) < 1000 else 0), 9)


def amount(value: float, digits: int = 4) -> str:
    return f"{value:,.{decimals_for(value, digits)}f}"


def amount_like(value: float, like: float) -> str:
    """With the decimals that `like` needs, so that a column's figures line up."""
    return f"{value:,.{decimals_for(like, 3)}f}"


def exact_amount(micros: int) -> str:
    """To the micro, without needless zeros."""
    whole, fraction = in_units(micros).split(".")
    return f"{whole}.{fraction.rstrip('0'):0<2}"


def percent(share: float) -> str:
    """Only all is 100%, and only none is 0%."""
    if 0 < share < 0.0005:
        return "under 0.1%"
    if 0.9995 <= share < 1:
        return "over 99.9%"
    return f"{share:.1%}".replace(".0%", "%")


def change(new: float, old: float) -> str:
    """As in "it earns 3.2% more than"."""
    if not old:
        return "more than" if new else "the same as"
    if abs(new / old - 1) < 0.0005:
        return "the same as"
    return f"{percent(abs(new / old - 1))} {'more' if new > old else 'less'} than"
