"""The columns that bid logs and bid files share, and the rule that money is never guessed."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import permutations
from statistics import geometric_mean

from pn_common.columns import Choices, Columns
from pn_common.currencies import IN_TITLE, MICROS_IN, MoneyHeader, check_currency, is_currency
from pn_common.errors import InvalidInputError
from pn_common.money import MAX_MICROS
from pn_common.names import Names
from pn_common.numerals import Numerals, is_missing
from pn_common.text import explained, fold, listed, quote

_DATED = ("event", "auction", "request", "log", "report", "partition", "data", "server")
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
    "time": "timestamp time datetime ts created_at "
    + " ".join(f"{what}_{word}" for what in _DATED for word in ("time", "timestamp", "ts")),
    "date": "date day dt ds bid_date "
    + " ".join(f"{what}_{word}" for what in _DATED for word in ("date", "day", "dt")),
    "hour": "hour date_hour event_hour",
    "impression": "imp_id ad_unit_code ad_unit_id ad_unit",
}
TELL_AUCTIONS_APART = ("date", "month", "hour", "impression")
"""Rows that differ in one of these are of separate auctions, even under one id."""
_AD_MANAGER_KEY = ("KeyPart", "TimeUsec2")
_SMALL_UNITS = {"cents", "micros"}
_WHOLE = re.compile("[0-9]{1,30}")
_FLOOR_LIKE = re.compile(
    r"floor|flr|(?<!p)reserve(?!d)|min(?:imum)?(?:bid|price|e?cpm|cpc)(?!towin)"
    r"|(?:bid|price|cpm|cpc)min(?:imum)?$|(?:open|start|ask)(?:ing)?(?:bid(?!d)|price)"
)
_CURRENCY_OF_BIDS = re.compile(
    r"(?:bid|price|cpm|floor|bidfloor|reserve)?(?:currency|curr?|ccy)(?:code)?"
)


class BidColumns(Columns):
    """Knows the currency and the unit that each header states.

    A column for one slot alone has a role such as `floor of top` or `bid of top`. An empty
    `currency` means a first look, before there is a spec: no currency or floor is refused, and
    `stated` gathers the currencies that are met.
    """

    USUAL_NAMES = _USUAL_NAMES

    def __init__(self, header: Sequence[str], choices: Choices, currency: str) -> None:
        if {*map(fold, _AD_MANAGER_KEY)} <= {*map(fold, header)}:
            given = {"auction": _AD_MANAGER_KEY, "time": _AD_MANAGER_KEY[1:], **choices.given}
            choices = replace(choices, given=given)
        self.money = [MoneyHeader.of(title[:600]) for title in header]
        names = [money.name for money in self.money]
        # Beside a nested bid such as `bids.cpm`, the column `bids.bidder` is known as `bidder`.
        nest = str([*choices.given.get("bid", ()), ""][0]).rpartition(".")[0] + "."
        for place, title in enumerate(header):
            if title.startswith(nest) and fold(title.removeprefix(nest)) not in names:
                names[place] = MoneyHeader.of(title.removeprefix(nest)[:600]).name
        super().__init__(header, choices, names)
        self.currency, self._unit = currency, choices.unit
        self.stated: list[str] = []

    def amount_roles(self) -> list[str]:
        return [role for role in self.places if re.match("(bid|floor)($| of )", role)]

    def amounts(self) -> list[int]:
        """The places of every bid and floor."""
        return self.of(*self.amount_roles())

    def micros_in(self, place: int) -> int:
        """How many micros a 1 in this column stands for."""
        return MICROS_IN[self.money[place].unit or self._unit or "units"]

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
        if is_missing(cell):
            return
        if self.currency:
            check_currency(cell, self.currency)
        else:
            self.stated.append(cell)

    def settle(self, roles: Sequence[str], slots: Sequence[str]) -> None:
        """Find these optional roles, and those that any table of bids may have."""
        for role in (*roles, "floor", "time", *TELL_AUCTIONS_APART):
            # In OpenRTB a request has an impression for each slot.
            if role != "impression" or "slot" not in self:
                self.find(role)
        self.find_for_slots("floor", slots, _USUAL_NAMES["floor"].split())
        self.places.setdefault("currency", self._currency_columns())
        for place in self.amounts():
            with explained(f"column {quote(self.header[place])}"):
                self.check_currency(self.money[place].currency)
                if (unit := self.money[place].unit or "units") not in MICROS_IN:
                    raise InvalidInputError(f"it is in {unit}; use units, cents or micros")
        unused = [self.header[at] for at in self.free() if _FLOOR_LIKE.search(self.money[at].name)]
        if unused and self.currency:
            raise InvalidInputError(
                f"{listed(unused, 20, ' and ')} look{'s' * (len(unused) == 1)} like a floor; map "
                "the one that is the floor, and ignore any other"
            )

    def _currency_columns(self) -> list[int]:
        """Beside `currency`, Prebid's `originalCurrency` counts only for `originalCpm`."""
        free = {at: fold(re.split(r"\.\b", self.header[at])[-1]) for at in self.free()}
        own = {re.sub("(?:cpm|bid|price)$", "currency", self._names[at]) for at in self.amounts()}
        found = [
            at for at, name in free.items() if name in own or _CURRENCY_OF_BIDS.fullmatch(name)
        ]
        return found or [at for at in free if "currency" in fold(self.header[at])]

    def settle_by_content(self, values: Mapping[int, set[str]], title: str) -> None:
        """The currency or the unit may be in a free column, or in the title.

        `values` has the first cells of the free columns and of the amounts.
        """
        self._refuse_unsure_units(values)
        for place in self.free():
            cells = values.get(place, set())
            if cells and not self.of("currency") and all(map(is_currency, cells)):
                self.places["currency"] = [place]
            if cells and (units := {*map(str.casefold, cells)}) <= _SMALL_UNITS:
                self._check_unit(units, f"the column {quote(self.header[place])}")
        for word in IN_TITLE.findall(title):
            if word.casefold() in _SMALL_UNITS:
                self._check_unit({word.casefold()}, f"{quote(word)} above the header")
            else:
                with explained("above the header"):
                    self.check_currency(word)

    def _refuse_unsure_units(self, values: Mapping[int, set[str]]) -> None:
        """Beside `bid_micros`, a `floor` of 0.5 is in units, but one of 500000 may be in micros."""
        sizes = {
            place: geometric_mean(numbers)
            for place in self.amounts()
            if all(_WHOLE.fullmatch(cell) or is_missing(cell) for cell in values[place])
            and (numbers := {int(cell) for cell in values[place] if cell.isdigit()} - {0})
        }
        for plain, small in permutations(sizes, 2):
            said = self._unit or self.money[plain].unit or self.money[plain].currency
            per_unit = MICROS_IN["units"] / self.micros_in(small)
            # Whether it is nearer to the other column as written, or as converted to units.
            if not said and per_unit > 1 and sizes[plain] > sizes[small] / per_unit**0.5:
                raise InvalidInputError(
                    f"{quote(self.header[plain])} may be in {self.money[small].unit}, as "
                    f"{quote(self.header[small])} is; say which with --unit, or as `unit` among a "
                    "spec's columns"
                )

    def _check_unit(self, units: set[str], where: str) -> None:
        if units not in ({self._unit}, {self.money[place].unit for place in self.amounts()}):
            raise InvalidInputError(
                f"{where} looks like the unit of money; give that with --unit, or as `unit` "
                "among a spec's columns. If it is not, ignore or remove it"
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
            if slot and fold(slot) == fold(self.header[place]):
                self.money[place] = MoneyHeader(name, "", "")  # A slot may be `ron` or `micro`.
            if slot and self.places.setdefault(f"{role} of {slot}", [place]) != [place]:
                raise InvalidInputError(f"there are two {role} columns for the slot {quote(slot)}")
