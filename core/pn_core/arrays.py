"""Array types, and how a missing bid is written in one."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pn_common.money import MAX_MICROS

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]

NO_BID = -1.0
"""Under every floor, so a bid is valid exactly where `bids >= floors`."""

LARGEST_BID = float(np.nextafter(float(MAX_MICROS), 0))
"""The largest float that is an int64."""
