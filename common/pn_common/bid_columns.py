"""The columns that bid logs and bid files share, and the rule that money is never guessed."""

import re
from collections.abc import Iterable, Sequence

from pn_common.columns import Choices, Columns
from pn_common.currencies import MoneyHeader, check_currency
from pn_common.errors import InvalidInputError
from pn_common.names import Names
from pn_common.tables import fold, quote

USUAL_NAMES = {
    "auction": ("auction", "auction_id", "request_id", "bid_request_id", "query_id"),
    "bidder": (
        *("bidder", "bidder_id", "bidder_code", "bidder_name", "bid_bidder"),
        *("advertiser", "advertiser_id", "buyer", "buyer_id"),
    ),
    "slot": ("slot", "slot_id", "ad_unit_code", "ad_unit_id", "ad_unit", "placement"),
    "bid": ("bid", "bid_price", "bid_amount", "bid_cpm", "cpm", "max_cpc", "cpc_bid"),
    "floor": (
        *("floor", "floor_price", "bid_floor", "price_floor", "floor_cpm"),
        *("reserve", "reserve_price", "bid_seller_reserve_price"),
    ),
    "quality": ("quality", "pctr", "predicted_ctr"),
    "segment": ("segment", "audience_segment"),
    "positions": ("positions",),
    "ad": ("ad", "ad_id", "creative_id"),
    "time": (
        "timestamp",
        "time",
        "datetime",
        "event_time",
        "auction_time",
        "ts",
        "request_time",
        "log_time",
        "event_timestamp",
        "created_at",
    ),
    "date": (
        "date",
        "day",
        "dt",
        "ds",
        "event_date",
        "auction_date",
        "log_date",
        "report_date",
        "request_date",
        "bid_date",
    ),
}
"""The headers that each role is known by, in order of preference."""
ROUNDED_ID = r"^[0-9](?:[.,][0-9]+[eE]\+?|[eE]\+)[0-9]{2}$"
ROUNDED_ID_CAUSE = (
    "a spreadsheet has rounded this id, so different ids now look alike; export the file again "
    "with the ids as text"
)
_FLOOR_LIKE = re.compile(r"floor|(?<!p)reserve(?!d)|min(?:imum)?(?:bid|price|cpm|cpc)(?!towin)")
_CURRENCY_OF_BIDS = re.compile(
    r"(?:bid|price|cpm|floor|bidfloor|reserve)?(?:currency|curr?|ccy)(?:code)?"
)


class BidColumns(Columns):
    """Knows the currency and the unit that each header states."""

    def __init__(self, header: Sequence[str], choices: Choices, currency: str) -> None:
        self.money = [MoneyHeader.of(title[:600]) for title in header]
        super().__init__(header, choices, [money.name for money in self.money])
        self.currency, self._unit = currency, choices.unit
        self.slot_floors: dict[str, int] = {}

    def usual(self, role: str) -> int | None:
        return self.find(role, *USUAL_NAMES[role])

    def required(self, role: str) -> int:
        return self.require(role, *USUAL_NAMES[role])

    def unit_at(self, place: int) -> str:
        return self.money[place].unit or self._unit

    def settle_money(self, prices: Iterable[int], slots: Sequence[str]) -> None:
        """Find the floors and currencies, once every other role has its column."""
        self.usual("floor")
        self._find_slot_floors(Names(slots))
        self.find_currencies()
        for place in self.free():
            if _FLOOR_LIKE.search(fold(self.header[place])):
                raise InvalidInputError(
                    f"the column {quote(self.header[place])} looks like a floor; map it as the "
                    "floor, or ignore it"
                )
        for place in [*prices, *self.slot_floors.values(), *self.places.get("floor", ())]:
            try:
                check_currency(self.money[place].currency, self.currency)
            except InvalidInputError as error:
                raise InvalidInputError(f"column {quote(self.header[place])}: {error}") from None

    def find_currencies(self) -> None:
        free = {place: fold(self.header[place]) for place in self.free()}
        # Beside `currency`, one such as Prebid's `originalCurrency` is about other amounts.
        found = [place for place, name in free.items() if _CURRENCY_OF_BIDS.fullmatch(name)]
        found = found or [place for place, name in free.items() if "currency" in name]
        self.places.setdefault("currency", found)

    def _find_slot_floors(self, slots: Names) -> None:
        """Columns such as `floor_top` or `Top floor`."""
        for place in self.free():
            name = self.money[place].name
            for word in map(fold, USUAL_NAMES["floor"]):
                rest = name.removeprefix(word) if name.startswith(word) else name.removesuffix(word)
                if rest != name and (slot := slots.find(rest)) and slot not in self.slot_floors:
                    self.slot_floors[slot] = place
                    self.places[f"floor of {slot}"] = [place]
