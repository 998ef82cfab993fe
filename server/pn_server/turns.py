"""Letting connections take turns, so that a flood on some of them does not hold up the others."""

from collections import OrderedDict, deque
from typing import Generic, TypeVar

_Call = TypeVar("_Call")


class Turns(Generic[_Call]):
    """A line of calls for each connection."""

    def __init__(self) -> None:
        self.waiting = 0
        self.lines: OrderedDict[str, deque[_Call]] = OrderedDict()

    def add(self, peer: str, call: _Call) -> None:
        self.waiting += 1
        if line := self.lines.get(peer):
            line.append(call)
        else:
            self.lines[peer] = deque([call])

    def take(self) -> _Call:
        """The oldest call of the connection that has waited longest for its turn."""
        self.waiting -= 1
        peer, line = self.lines.popitem(last=False)
        call = line.popleft()
        if line:
            self.lines[peer] = line
        return call
