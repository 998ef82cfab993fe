"""Letting senders take turns, so that a flood from some of them does not hold up the others."""

from collections import OrderedDict, deque
from collections.abc import Hashable, Sequence


class Turns[Call]:
    """A line of calls for each sender, which is usually a connection."""

    def __init__(self) -> None:
        self.waiting = 0
        self.lines: OrderedDict[Hashable, deque[Call]] = OrderedDict()

    def add(self, sender: Hashable, call: Call) -> None:
        self.waiting += 1
        if line := self.lines.get(sender):
            line.append(call)
        else:
            self.lines[sender] = deque([call])

    def next(self) -> Call:
        """The call that `take` would give."""
        return next(iter(self.lines.values()))[0]

    def take(self, *, newest_sender: bool = False) -> Call:
        """The oldest call of the sender whose turn it is, which then goes behind the others.

        A sender that joins gets its first turn last, or with `newest_sender` at once.
        """
        self.waiting -= 1
        sender, line = self.lines.popitem(last=newest_sender)
        call = line.popleft()
        if line:
            self.lines[sender] = line
            self.lines.move_to_end(sender, last=not newest_sender)
        return call

    def take_all(self, sender: Hashable) -> Sequence[Call]:
        line = self.lines.pop(sender, ())
        self.waiting -= len(line)
        return line
