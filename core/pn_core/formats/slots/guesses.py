"""Likely misreports, which the fast check tries and the thorough one starts from."""

import numpy as np

from pn_core.arrays import Floats
from pn_core.formats.slots.deviations import Deviations

_STEPS = 2**14
"""In the trained range."""


def likely_misreports(deviations: Deviations, values: Floats, floors: Floats) -> Floats:
    """[bidders, guesses, slots]: the design's own guesses if it ships any, else floor bids."""
    adversary = deviations.design.adversary
    if adversary is None:
        return _at_the_floors(deviations)
    (guesses,) = adversary(bids=values.astype(np.float32), floors=floors.astype(np.float32))
    guesses = guesses[deviations.auctions, deviations.seats].astype(np.float64)
    # The last bits of float32 depend on the batch, so guesses are raised to a coarser step.
    step = np.maximum(deviations.high, 1) / _STEPS
    raised = deviations.floors + np.ceil((guesses - deviations.floors) / step) * step
    return np.where(guesses >= 0, raised, guesses)


def _at_the_floors(deviations: Deviations) -> Floats:
    """Bid the floor where the value is under it, and perhaps take the loss off the other bids."""
    design = deviations.design
    surplus = (deviations.values - deviations.floors) * (deviations.values >= 0)
    above = np.maximum(surplus, 0)
    loss = (above - surplus) @ design.slot_weights / np.maximum(above @ design.slot_weights, 1)
    kept = np.maximum(1 - loss[..., None] * np.array([[0.0], [1.0]]), 0)
    return np.asarray(deviations.floors + above * kept)
