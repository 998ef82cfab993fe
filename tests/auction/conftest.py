import pytest

from tests.auction.kinds import KINDS
from tests.support.bundles import make_bundle


@pytest.fixture(scope="session", params=KINDS)
def bundle(request):
    return make_bundle(**KINDS[request.param])
