"""The currency and the unit that a header or a cell states for an amount of money."""

import re
from dataclasses import dataclass
from typing import Literal

from pn_common.errors import InvalidInputError
from pn_common.money import MICROS_PER_UNIT
from pn_common.text import fold, quote

Unit = Literal["units", "cents", "micros"]
MICROS_IN: dict[str, int] = {"units": MICROS_PER_UNIT, "cents": 10_000, "micros": 1}

_DOLLARS, _PESOS = "USD CAD AUD NZD SGD HKD TWD", "MXN ARS CLP COP UYU"
_WORDS = {"dollar": _DOLLARS, "usdollar": "USD", "euro": "EUR", "yen": "JPY", "rupee": "INR"}
_WORDS |= {
    "pound": "GBP",
    "pence": "GBP",
    "yuan": "CNY",
    "rmb": "CNY",
    "franc": "CHF",
    "peso": _PESOS,
}
_SIGNS = {
    "$": f"{_DOLLARS} {_PESOS}",
    "¥": "JPY CNY",
    **{"€": "EUR", "£": "GBP", "₹": "INR", "₩": "KRW", "₽": "RUB", "₺": "TRY", "R$": "BRL"},
    **{"US$": "USD", "C$": "CAD", "CA$": "CAD", "A$": "AUD", "AU$": "AUD", "NZ$": "NZD"},
    **{"HK$": "HKD", "S$": "SGD", "MX$": "MXN", "NT$": "TWD", "円": "JPY", "元": "CNY TWD"},
    **{"kr": "SEK NOK DKK", "zł": "PLN", "Kč": "CZK", "₪": "ILS", "฿": "THB", "₫": "VND"},
    **{"Rs": "INR PKR LKR NPR", "RM": "MYR", "Rp": "IDR", "Ft": "HUF", "lei": "RON"},
}
"""The currencies that each sign can stand for."""
_CODES = " ".join(_SIGNS.values()).replace(" ", "|") + (
    "|CHF|BGN|UAH|AED|SAR|EGP|ZAR|NGN|KES|PHP|PEN|ISK|QAR|KWD|BDT|KZT"
)
"""The codes that count in any case, as in `bid_eur`. Any other needs capitals and brackets."""
_NAMES = "|".join([_CODES, *(f"{word}s?" for word in _WORDS)])
_SIGN = r"[A-Z]{0,2}\$|[£¥฿₠-₿円元]|\b(?:kr|R[sMp]|Ft|lei)\b|zł|Kč"
CURRENCY_MARK = rf"[A-Z]{{3}}|(?i:{_NAMES})|{_SIGN}"
"""What may stand beside a number."""
_CURRENCY = re.compile(
    rf"(?i:(?:(?<![a-z])|(?<=bid|cpm|cpc)|(?<=price|floor))(?:{_NAMES})(?![a-z]))"
    rf"|(?<=[(\[])(?!CP[MCAV])[A-Z]{{3}}(?=[)\]])|{_SIGN}"
)
_UNIT = re.compile(
    r"(?i)(?:(?P<micros>micros?|µ)|(?P<cents>(?<!per)(?<!re)cents?|pence|¢)"
    r"|nanos?|millis?|(?:micro|milli)cents?|minor|(?<=in )thousands|x ?1000|(?<![a-z])1?e[369])"
    r"(?![a-z])"
)
IN_TITLE = re.compile(
    rf"(?:(?i:currency(?: code)?|\bin)\W{{1,9}}|\()"
    rf"({_CODES}|[€£¥]|(?i:euros?|yen|cents|micros))(?!\w)"
)
"""What a report says of its amounts above its table, as in `Currency: EUR` or `All in cents`."""
_CAMEL_CASE = re.compile(r"(?<=[a-z])(?=[A-Z])")
_FILLER = re.compile(
    r"(?i)(?<![a-z])in(?=[\W_])|[(\[]\W*CP[MCAV]\W*[)\]]"
    r"|(?:(?<=time|tamp|date)|(?<=ts|dt))[\W_]+(?:utc|ms)$"
)


@dataclass(frozen=True)
class MoneyHeader:
    """`Bid (EUR cents)` is the name "bid", with a currency and a unit."""

    name: str
    currency: str
    unit: str

    @classmethod
    def of(cls, title: str) -> MoneyHeader:
        title = _CAMEL_CASE.sub(" ", title)
        currency, unit = _CURRENCY.search(title), _UNIT.search(title)
        name = _UNIT.sub("", _CURRENCY.sub("", _FILLER.sub("", title)))
        return cls(
            fold(name),
            currency[0] if currency else "",
            (unit.lastgroup or unit[0]) if unit else "",
        )


def currencies_of(stated: str) -> list[str]:
    """The codes that a code or a sign can stand for."""
    codes = _SIGNS.get(stated) or _WORDS.get(fold(stated).removesuffix("s"))
    return (codes or fold(stated).upper() or stated).split()


def is_currency(cell: str) -> bool:
    return re.fullmatch(f"(?i){_NAMES}|[$€£¥]", cell) is not None


def check_currency(stated: str, currency: str) -> None:
    """Refuse a code or sign that cannot stand for the mechanism's currency."""
    if stated and currency not in currencies_of(stated):
        raise InvalidInputError(
            f"it is in {quote(stated)}, and the mechanism is in {currency}; convert the amounts, "
            "or use a mechanism in that currency"
        )
