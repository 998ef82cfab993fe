import pytest

from pn_core.bundles.models import Models
from tests.auction.kinds import KINDS
from tests.server.calls import promote, put_in_service
from tests.support.ranked import make_ranked
from tests.support.server import running_server


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """One server for the tests that leave it running. Each that promotes uses a name of its own."""
    home = tmp_path_factory.mktemp("server")
    models = Models(home / "models")
    promote(models, name="feed", family="truthful")
    promote(models, name="net", family="regretnet")
    promote(models, name="segments", **KINDS["truthful-supply"])
    put_in_service(models, make_ranked())
    options = "--metrics", "127.0.0.1:0", "--auction-log", home / "auctions"
    with running_server(models.root, f"sqlite:///{home}/labels.db", *options) as server:
        server.models, server.auction_log = models, home / "auctions"
        yield server


@pytest.fixture
def models(tmp_path):
    """A folder of its own, with "feed" promoted."""
    models = Models(tmp_path / "models")
    promote(models)
    return models


@pytest.fixture
def labels_url(tmp_path):
    return f"sqlite:///{tmp_path}/labels.db"
