"""Maximum-weight matching of lots to bidders, as a fixed sequence of tensor operations.

Lots join one at a time, each along its best augmenting path (the Hungarian method). Such a path
moves winners from lot to lot and ends with one bidder that had none, so Bellman-Ford finds it on a
table of lots by lots, however many bidders there are.

The public functions take gains and matchings of the shape [seats, plans, lots, auctions]. The
others take a table [1 + seats, lots, plans, auctions], whose row 0 stands for nobody and gains
nothing, and `winners` [lots, plans, auctions], the row that holds each lot.
"""

import torch
from torch import Tensor

from pn_trainer.tensors import at_most, indicator


def best_matching(gains: Tensor) -> Tensor:
    """Zeros and ones: each lot goes to at most one bidder, and each bidder has at most one."""
    bidders, lots = gains.shape[0], gains.shape[2]
    if isinstance(bidders, int) and bidders < lots:
        # The number of operations grows with the square of the side that joins one at a time.
        return _hungarian(gains.transpose(0, 2)).transpose(0, 2)
    return _hungarian(gains)


def contributions(gains: Tensor, matching: Tensor) -> Tensor:
    """[seats, plans, auctions]: how far the best matching's total falls without each bidder."""
    table = _with_nobody(gains)
    winners = (matching * _row_numbers(matching)).sum(0).transpose(0, 1).long()
    held = table.gather(0, winners.unsqueeze(0))[0]
    longest = at_most(gains.shape[0], gains.shape[2]) - 1
    spare = _of_losers(table, winners).amax(0)
    refilled = _refills(_moves(table, winners, held), spare, longest)[-1]
    return (matching * (held - refilled).transpose(0, 1)).sum(2)


def _hungarian(gains: Tensor) -> Tensor:
    # Rounding errors would look like augmenting cycles. This drops the bits that cause them.
    table = _with_nobody((gains + 16) - 16)
    winners = table[:, :1].max(0).indices
    for lots in range(2, gains.shape[2] + 1):
        winners = _with_next_lot(table[:, :lots], winners)
    return indicator(winners.transpose(0, 1) == _row_numbers(gains).long(), gains)


def _with_next_lot(table: Tensor, winners: Tensor) -> Tensor:
    """The best winners for all of the table's lots, given those for all but the last."""
    earlier = winners.shape[0]
    moves = _moves(table, winners, table[:, :-1].gather(0, winners.unsqueeze(0))[0])
    spare, spare_bidders = _of_losers(table, winners).max(0)
    refills = _refills(moves[:, :-1], spare[:-1], earlier - 1)
    offers = moves + refills[-1].unsqueeze(1)
    if earlier > 1:
        # A lot takes only from one whose own best path is shorter, so ties cannot form a cycle.
        lengths = (refills[-1] - torch.stack(refills)).sign().sum(0)
        allowed = lengths.unsqueeze(1) < torch.cat([lengths, lengths[:1] + earlier])
        offers = offers * indicator(allowed, offers)
    # Lots count from 1 here, and a source of 0 means a loser, or nobody, which ends the path.
    sources = torch.cat([spare.unsqueeze(0), offers]).max(0).indices
    nobody = torch.zeros_like(sources[:1])
    source_of = torch.cat([nobody, sources])
    path = [nobody + (earlier + 1)]
    for _ in range(earlier):
        path.append(source_of.gather(0, path[-1]))
    # These count lots from 1 too, so what is written to place 0 is then dropped.
    before = torch.cat([nobody, winners, nobody])
    after = torch.cat([nobody, spare_bidders.where(sources == 0, before.gather(0, sources))])
    changed = torch.cat(path)
    return before.scatter(0, changed, after.gather(0, changed))[1:]


def _with_nobody(gains: Tensor) -> Tensor:
    table = gains.transpose(1, 2)
    return torch.cat([torch.zeros_like(table[:1]), table])


def _row_numbers(gains: Tensor) -> Tensor:
    rows = torch.arange(1, gains.shape[0] + 1, dtype=gains.dtype, device=gains.device)
    return rows.view(-1, 1, 1, 1)


def _rows_of(winners: Tensor, table: Tensor) -> Tensor:
    return winners.unsqueeze(1).expand(-1, table.shape[1], -1, -1)


def _of_losers(table: Tensor, winners: Tensor) -> Tensor:
    """The table with the winners' gains as 0. A tie at 0 goes to the first row, which is nobody."""
    return table.scatter(0, _rows_of(winners, table), 0)


def _moves(table: Tensor, winners: Tensor, held: Tensor) -> Tensor:
    """[from, to, plans, auctions]: what the total gains if one lot's winner moves to another."""
    return table.gather(0, _rows_of(winners, table)) - held.unsqueeze(1)


def _refills(moves: Tensor, spare: Tensor, longest: int) -> list[Tensor]:
    """What each lot would earn if its winner left, with up to 0, 1, ... `longest` others moving.

    `spare` [lots, plans, auctions] is the most that it earns from a bidder without a lot.
    """
    refills = [spare]
    for _ in range(longest):
        refills.append((moves + refills[-1].unsqueeze(1)).amax(0))
    return refills
