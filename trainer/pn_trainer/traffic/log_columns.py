"""The `[values.columns]` table of a spec: which column of a bid log holds what."""

from pn_core.settings import Section


class LogColumns(Section):
    """The headers of a CSV bid log. Unnamed, `slot` and `floor` are read if the log has them."""

    auction: str = "auction"
    bidder: str = "bidder"
    bid: str = "bid"
    slot: str | None = None
    floor: str | None = None
