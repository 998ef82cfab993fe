import numpy as np
import pytest

from pn_trainer.traffic.outliers import cap_outliers, highest_sound_bid
from tests.support.files import CASES, read

TAILS = {
    "uniform": lambda rng, size: rng.uniform(0, 1, size),
    "lognormal": lambda rng, size: rng.lognormal(0, 1.5, size),
    "pareto": lambda rng, size: 1 + rng.pareto(1.2, size),
    "few prices": lambda rng, size: rng.choice([0.5, 1, 2, 50], size, p=[0.5, 0.3, 0.15, 0.05]),
}


def test_the_wild_bid_is_named_and_no_other_is_changed():
    control = read(CASES / "log-outlier-control.csv")
    assert cap_outliers(control)[1] == []
    log, (sentence,) = cap_outliers(read(CASES / "log-outlier.csv"), ["top", "side"])
    assert "1 bid for 'top'" in sentence
    assert "1,250,000 by 'alpha'" in sentence
    assert (log.bid_micros != control.bid_micros).sum() == 1
    assert log.bid_micros.max() == control.bid_micros.max()


@pytest.mark.parametrize("tail", TAILS)
@pytest.mark.parametrize("size", [400, 20_000])
def test_long_tails_are_kept_and_wild_bids_are_found(tail, size):
    rng = np.random.default_rng(0)
    logs = [TAILS[tail](rng, size) for _ in range(100)]
    assert sum(highest_sound_bid(bids) < bids.max() for bids in logs) <= 3
    found = 0
    for bids in logs:
        # Some rows in micros, as when two systems write to one log.
        cap = highest_sound_bid(np.r_[bids, 1e6 * rng.choice(bids, rng.integers(1, 6))])
        assert cap >= np.quantile(bids, 0.99)
        found += cap <= bids.max()
    # The longest tail reaches so far that a few such bids are not apart from it.
    assert found >= 90
