import itertools

import pytest

from tests.support.bundles import make_bundle

KINDS = {
    "additive": {},
    "unit": {"demand": "unit", "bidders": 3, "slots": ("top", "side", "footer")},
    "supply": {"supply": (0.8, 0.2), "bidders": ("acme", "zenith", "orbit")},
}


@pytest.fixture(
    scope="session", params=itertools.product(("truthful", "regretnet"), KINDS), ids="-".join
)
def bundle(request):
    """Both families, for both demand types and for segments with named bidders."""
    family, kind = request.param
    return make_bundle(family=family, **KINDS[kind])


@pytest.fixture(scope="session", params=["truthful", "regretnet"])
def feed(request):
    """Two interchangeable bidders, and the slots "women" and "men"."""
    return make_bundle(family=request.param)
