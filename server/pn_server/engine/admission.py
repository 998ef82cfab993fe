"""Whether there is room for another call."""

from pn_server.engine.batcher import Batcher
from pn_server.errors import OverloadedError


class Admission:
    """Bounds the auctions that wait. A call is checked before and after its request is read."""

    def __init__(self, batcher: Batcher, size: int) -> None:
        self._batcher, self._size = batcher, size
        self._unread = 0
        """A guess at the auctions in calls that have passed the first check only."""

    def expect(self, auctions: int) -> None:
        """Refusing before the request is read costs far less, so a long queue guesses its size."""
        if 2 * self._batcher.waiting < self._size:
            self._unread = 0
        self._require_room(self._batcher.waiting + self._unread)
        self._unread += auctions

    def admit(self, auctions: int) -> None:
        self._unread = max(0, self._unread - auctions)
        self._require_room(self._batcher.waiting)

    def _require_room(self, taken: int) -> None:
        if taken >= self._size:
            raise OverloadedError(
                f"the queue of {self._size} auctions is full; retry later or elsewhere"
            )
