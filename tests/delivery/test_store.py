"""The ledger's store counts everything once, whatever the order of writes, retries and merges."""

import random
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from pn_common.errors import InvalidInputError
from pn_core.delivery.ledger import Ledger, LedgerShape
from pn_core.delivery.pages import EXPOSURE, Page
from pn_core.delivery.schema import metadata
from pn_core.delivery.store import DELIVERY_STORE, SETTLED_S, DeliveryStore, Write
from tests.support.delivery import PARITY, SMALL, plan_of
from tests.support.services import postgres_cluster

WINDOW_S = 100_000


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request, tmp_path):
    if request.param == "sqlite":
        yield f"sqlite:///{tmp_path}/delivery.db"
    else:
        with postgres_cluster() as cluster:
            cluster.start()
            yield cluster.url


def page(period, amounts):
    counts = np.zeros((len(amounts), 3, 1))
    counts[:, EXPOSURE, 0] = list(amounts.values())
    return Page(period, "scope", (), list(amounts), counts)


def summed(pages):
    total = Counter()
    for each in pages:
        total.update(dict(zip(each.members, each.counts[:, EXPOSURE, 0].tolist(), strict=True)))
    return total


def test_every_reader_ends_with_every_write_once(url):
    store, rng = DeliveryStore(url), random.Random(0)
    revisions, known, truth = [None] * 3, [Counter() for _ in range(3)], Counter()
    wholes = 0

    def read(source):
        nonlocal wholes
        news = store.read("jobs", source, revisions[source])
        wholes += news.is_whole
        known[source] = summed(news.pages) + (Counter() if news.is_whole else known[source])
        revisions[source] = news.revision

    for step in range(1, 80):
        source, now = rng.choices(range(3), [10, 10, 1])[0], step * SETTLED_S / 4
        pages = [page(rng.randrange(3), {f"ad\0{rng.randrange(9)}": step}) for _ in range(3)]
        write = Write(source, step, WINDOW_S, pages)
        assert store.append("jobs", write, now)
        if rng.random() < 0.3:
            assert not store.append("jobs", write, now)
        store.append("other", write, now)
        truth += summed(pages)
        known[source] += summed(pages)
        if rng.random() < 0.3:
            store.compact("jobs", now)
        read(source)
        assert known[source] == truth
    assert 3 < wholes < 30, "only a reader that has fallen behind a merge starts again"

    store.compact("jobs", WINDOW_S / 2)
    news = store.read("jobs", 9, None)
    assert len(news.contents) == 3
    assert summed(news.pages) == truth
    store.compact("jobs", 2 * WINDOW_S)
    assert not store.read("jobs", 9, None).contents
    assert not store.read("other", 9, None).contents
    assert store.append("jobs", write, 2 * WINDOW_S), "its receipt has expired too"
    store.close()


def test_the_migrations_give_the_schema(tmp_path):
    url = f"sqlite:///{tmp_path}/delivery.db"
    DeliveryStore(url).read("jobs", 1, None)
    with sa.create_engine(url).connect() as connection:
        options = {"version_table": DELIVERY_STORE.version_table}
        assert not compare_metadata(MigrationContext.configure(connection, opts=options), metadata)


def test_a_store_of_the_first_format_opens_whole(tmp_path):
    shutil.copy(Path(__file__).parent / "fixtures/format-0001.sqlite", tmp_path / "old.db")
    pages = DeliveryStore(f"sqlite:///{tmp_path}/old.db").read("jobs", 1, None).pages
    plan = plan_of(PARITY, SMALL)
    ledger = Ledger(LedgerShape.of(plan))
    ledger.add_all(pages)
    bidders, sizes = (ledger.books[goal.scope.key] for goal in plan.goals)
    assert bidders.counts_of(["acme", "bolt"])[:, EXPOSURE].tolist() == [[3, 0, 0], [1.5, 0, 0]]
    assert sizes.counts_of(["in", "out"])[:, EXPOSURE, 0].tolist() == [1.5, 3]
    assert ledger.audience.tolist() == [0.25, 0.75]


def test_a_store_that_would_not_last_is_refused():
    with pytest.raises(InvalidInputError, match="--delivery must be a database that lasts"):
        DeliveryStore("sqlite://")
