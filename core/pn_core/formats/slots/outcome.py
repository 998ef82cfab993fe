"""A mechanism's answer to seated bids: shares and expected payments, before any draw."""

from dataclasses import dataclass

import numpy as np

from pn_core.arrays import Bools, Floats
from pn_core.formats.slots.design import ServedDesign

SHARE_STEPS = 2**32
"""Served shares are whole multiples of 1 / SHARE_STEPS, so their sums and draws are exact."""


@dataclass(frozen=True, slots=True)
class Outcome:
    allocation: Floats
    """[auctions, seats, slots]"""
    eligible: Bools
    """[auctions, seats, slots]: where there is a bid at or above the floor."""
    fractions: Floats
    """[auctions, seats]: a winner's price is floor + fraction * (bid - floor)."""
    payments: Floats
    """[auctions, seats]: expected, in micros, each slot weighted by its supply."""


def infer(design: ServedDesign, bids: Floats, floors: Floats) -> Outcome:
    """Run the mechanism in float64 on bids [auctions, seats, slots] and floors [auctions, slots].

    Both are in micros. A bid under its floor, such as `NO_BID`, counts as none.
    """
    allocation, premiums = design.mechanism(bids=bids, floors=floors)
    floors = floors[:, None, :]
    eligible = bids >= floors
    allocation = np.floor(allocation * SHARE_STEPS) * eligible / SHARE_STEPS
    surplus = (allocation * (bids - floors)) @ design.slot_weights
    premiums = np.minimum(np.maximum(premiums, 0.0), surplus)
    fractions = premiums / np.where(surplus > 0, surplus, 1.0)
    payments = (allocation * floors) @ design.slot_weights + premiums
    return Outcome(allocation, eligible, fractions, payments)
