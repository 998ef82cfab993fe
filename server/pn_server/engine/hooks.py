"""Where delivery goals take part in an auction."""

from collections.abc import Callable, Sequence

from pn_core.bundles.bundle import Bundle
from pn_core.records import Request, Result


class Hooks:
    """Both are called on the event loop, for served, shadow and dry runs. Neither may block."""

    def before(self, bundle: Bundle, requests: Sequence[Request]) -> None:
        """May assign each request's `adjustments_micros`. The requests are not checked yet."""

    def after(
        self,
        bundle: Bundle,
        requests: Sequence[Request],
        results: Sequence[Result],
        *,
        shadow: bool,
    ) -> Callable[[], None] | None:
        """May set each result's `goals_met` and `preference_score`, from its `awards`.

        The function that it gives is called only if the auctions are then answered, so that is
        where to count their delivery.
        """
        return None
