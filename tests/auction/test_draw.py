"""Seeds and draws. The literals here must never change: logged auctions depend on them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pn_core.formats.slots.draw import draw_additive, draw_unit
from pn_core.formats.slots.outcome import SHARE_STEPS
from pn_core.seeds import draw_bytes, seat_rank, traffic_point

SHARES = np.array([[0.5, 0.25, 0.125], [0.25, 0.5, 0.25], [0.25, 0.125, 0.375]])


def repeated(shares, count):
    return np.broadcast_to(shares, (count, *shares.shape))


def test_the_hashes_of_a_seed_are_fixed():
    assert seat_rank(7, "acme").hex()[:16] == "9e8589c173a8d8fe"
    assert draw_bytes(2**64 - 1, 8).hex() == "cb3c2ac727e9a53f"
    assert traffic_point(7) == 0.5709119972138694


def test_the_draws_of_a_seed_are_fixed():
    assert draw_additive(repeated(SHARES, 6), range(6)).tolist() == [
        [0, 2, 2],
        [0, 1, 1],
        [0, 1, 3],
        [2, 1, 2],
        [2, 1, 1],
        [0, 1, 3],
    ]
    assert draw_unit(repeated(SHARES, 6), range(6)).tolist() == [
        [1, 0, 2],
        [0, 1, 2],
        [0, 1, 2],
        [0, 1, 2],
        [0, 3, 1],
        [1, 0, 2],
    ]


@pytest.mark.parametrize("draw", [draw_additive, draw_unit])
@pytest.mark.parametrize(
    "shares", [SHARES, SHARES[:1], SHARES[:, :1], np.full((4, 4), 0.25), SHARES * np.tri(3)]
)
def test_each_seat_wins_each_slot_as_often_as_its_share(draw, shares):
    count = 4000
    winners = np.array(draw(repeated(shares, count), range(count)))
    won = (winners[:, None, :] == np.arange(len(shares))[:, None]).mean(axis=0)
    assert (abs(won - shares) <= 4 * np.sqrt(shares * (1 - shares) / count)).all()


@given(st.integers(1, 7), st.integers(1, 7), st.integers(0, 2**32))
def test_a_unit_draw_gives_nobody_two_slots_and_sells_each_full_slot(seats, slots, seed):
    rng = np.random.default_rng(seed)
    size = max(seats, slots)
    mixture = rng.multinomial(SHARE_STEPS, rng.dirichlet(np.ones(4))) / SHARE_STEPS
    shares = sum(weight * rng.permutation(np.eye(size)) for weight in mixture)[:seats, :slots]
    for winners in draw_unit(repeated(shares, 20), range(seed, seed + 20)):
        sold = {slot: seat for slot, seat in enumerate(winners) if seat < seats}
        assert len(set(sold.values())) == len(sold)
        assert all(shares[seat, slot] > 0 for slot, seat in sold.items())
        assert set(np.flatnonzero(shares.sum(axis=0) == 1)) <= set(sold)


def test_seats_draws_traffic_and_consecutive_seeds_are_independent():
    count = 8000
    seeds = range(count + 1)
    winners = np.array(draw_additive(np.full((count + 1, 2, 2), 0.5), seeds))
    coins = np.array(
        [
            *winners.T,
            [seat_rank(seed, "acme") < seat_rank(seed, "zenith") for seed in seeds],
            [traffic_point(seed) < 0.5 for seed in seeds],
        ]
    )
    coins = np.vstack([coins[:, 1:], coins[:, :-1]])
    assert abs(coins.mean(axis=1) - 0.5).max() < 2 / np.sqrt(count)
    assert abs(np.corrcoef(coins) - np.eye(len(coins))).max() < 4 / np.sqrt(count)
