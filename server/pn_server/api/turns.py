"""Letting connections take turns, so that a flood on some of them does not hold up the others.

gRPC hands calls over in the order that they came. Taking one from it is quick, but even refusing
it is not. So all of them are taken at once, and wait here.
"""

from collections import OrderedDict, deque
from typing import Generic, TypeVar

_Call = TypeVar("_Call")


class Turns(Generic[_Call]):
    """A line of calls for each connection."""

    def __init__(self) -> None:
        self.waiting = 0
        self._lines: OrderedDict[str, deque[_Call]] = OrderedDict()

    def add(self, peer: str, call: _Call) -> None:
        self.waiting += 1
        if line := self._lines.get(peer):
            line.append(call)
        else:
            self._lines[peer] = deque([call])

    def take(self) -> _Call:
        """The oldest call of the connection that has waited longest for its turn."""
        self.waiting -= 1
        peer, line = self._lines.popitem(last=False)
        call = line.popleft()
        if line:
            self._lines[peer] = line
        return call
