"""The columns that bid logs and bid files share, and the rule that money is never guessed."""

import re
from collections.abc import Mapping, Sequence

from pn_common.columns import Choices, Columns
from pn_common.currencies import MICROS_IN, MoneyHeader, check_currency, is_currency
from pn_common.errors import InvalidInputError
from pn_common.money import MAX_MICROS
from pn_common.names import Names
from pn_common.numerals import Numerals, is_missing
from pn_common.text import explained, fold, listed, quote

_USUAL_NAMES = {
    "auction": "auction auction_id request_id bid_request_id query_id search_id",
    "bidder": "bidder bidder_id bidder_code bidder_name bid_bidder advertiser advertiser_id buyer "
    "buyer_id",
    "slot": "slot slot_id ad_unit_code ad_unit_id ad_unit placement",
    "bid": "bid bid_price bid_amount bid_cpm cpm max_cpc cpc_bid",
    "floor": "floor floor_price bid_floor price_floor floor_cpm reserve reserve_price "
    "bid_seller_reserve_price",
    "quality": "quality pctr predicted_ctr pred_ctr expected_ctr estimated_ctr",
    "segment": "segment audience_segment",
    "ad": "ad ad_id creative_id",
    "time": "timestamp time datetime event_time auction_time ts request_time log_time "
    "event_timestamp auction_timestamp request_timestamp created_at",
    "date": "date day dt ds event_date auction_date log_date report_date request_date bid_date "
    "partition_date data_date",
}
_FLOOR_LIKE = re.compile(
    r"floor|(?<!p)reserve(?!d)|min(?:imum)?(?:bid|price|e?cpm|cpc)(?!towin)"
    r"|(?:bid|price|cpm|cpc)min(?:imum)?$|(?:open|start|ask)(?:ing)?(?:bid(?!d)|price)"
)
_CURRENCY_OF_BIDS = re.compile(
    r"(?:bid|price|cpm|floor|bidfloor|reserve)?(?:currency|curr?|ccy)(?:code)?"
)


class BidColumns(Columns):
    """Knows the currency and the unit that each header states.

    A column for one slot alone has a role such as `floor of top` or `bid of top`.
    """

    USUAL_NAMES = _USUAL_NAMES

    def __init__(self, header: Sequence[str], choices: Choices, currency: str) -> None:
        self.money = [MoneyHeader.of(title[:600]) for title in header]
        super().__init__(header, choices, [money.name for money in self.money])
        self.currency, self._unit = currency, choices.unit or "units"

    def amounts(self) -> list[int]:
        """The places of every bid and floor."""
        return self.of(*(role for role in self.places if re.match("(bid|floor)($| of )", role)))

    def micros_in(self, place: int) -> int:
        """How many micros a 1 in this column stands for."""
        return MICROS_IN[self.money[place].unit or self._unit]

    def micros(self, cell: str, role: str, numerals: Numerals) -> int | None:
        if is_missing(cell):
            return None
        number, stated = numerals.parse(cell)
        if stated == "%":
            raise InvalidInputError("it is a percentage, not an amount of money")
        self.check_currency(stated)
        if abs(micros := number * self.micros_in(self[role])) > MAX_MICROS:
            raise InvalidInputError(f"it is above the largest amount, {MAX_MICROS:,} micros")
        return round(micros)

    def check_currency(self, cell: str) -> None:
        if not is_missing(cell):
            check_currency(cell, self.currency)

    def settle_money(self, slots: Sequence[str]) -> None:
        """Find the floors and currencies, once every other role has its column."""
        self.find("floor")
        self.find_for_slots("floor", slots, _USUAL_NAMES["floor"].split())
        self.find_currencies()
        titles = [self.header[place] for place in self.free()]
        if unused := [title for title in titles if _FLOOR_LIKE.search(fold(title))]:
            raise InvalidInputError(
                f"{listed(unused, 20, ' and ')} look{'s' * (len(unused) == 1)} like a floor; map "
                "the one that is the floor, and ignore any other"
            )
        for place in self.amounts():
            with explained(f"column {quote(self.header[place])}"):
                self.check_currency(self.money[place].currency)
                if (unit := self.money[place].unit or "units") not in MICROS_IN:
                    raise InvalidInputError(f"it is in {unit}; use units, cents or micros")

    def find_currencies(self) -> None:
        free = {place: fold(self.header[place].rpartition(".")[2]) for place in self.free()}
        # Beside `currency`, one such as Prebid's `originalCurrency` is about other amounts.
        found = [place for place, name in free.items() if _CURRENCY_OF_BIDS.fullmatch(name)]
        found = found or [place for place in free if "currency" in fold(self.header[place])]
        self.places.setdefault("currency", found)

    def settle_by_content(self, values: Mapping[int, set[str]]) -> None:
        """Under any header, a free column may state the currency or the unit. Takes some cells."""
        for place, cells in values.items():
            if cells and not self.of("currency") and all(map(is_currency, cells)):
                self.places["currency"] = [place]
            stated = {cell.casefold() for cell in cells}
            if stated and stated <= {"cents", "micros"} and stated != {self._unit}:
                raise InvalidInputError(
                    f"the column {quote(self.header[place])} looks like the unit of money; give "
                    "that with --unit, or as `unit` among a spec's columns, or ignore the column"
                )

    def find_for_slots(self, role: str, slots: Sequence[str], words: Sequence[str]) -> None:
        """Columns named by a slot and one of these words, such as `floor_top` or `Top floor`."""
        names, words = Names(slots), list(map(fold, words))
        for place in self.free():
            name = self.money[place].name
            rests = [name.removeprefix(word) for word in words if name.startswith(word)]
            rests += [name.removesuffix(word) for word in words if name.endswith(word)]
            whole = [self.header[place]] if "" in words else []
            slot = next(filter(None, map(names.find, whole + rests)), None)
            if slot and self.places.setdefault(f"{role} of {slot}", [place]) != [place]:
                raise InvalidInputError(f"there are two {role} columns for the slot {quote(slot)}")
