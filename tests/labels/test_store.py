"""The store on both databases."""

import shutil
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from pn_common.errors import InvalidInputError
from pn_core.formats.slots.settings import SlotsAuction
from pn_core.labels import schema
from pn_core.labels.grid import layout_of
from pn_core.labels.records import Answer, Label, dump_layout, pack_shares
from pn_core.labels.store import IdTakenError, LabelStore, StoreUnavailableError
from pn_core.labels.training import FAILED_CHECK, stored_labels
from tests.support.labelling import ROOT
from tests.support.server import eventually
from tests.support.services import postgres_cluster

AUCTION = SlotsAuction(slots=("women", "men"), bidders=2)
LAYOUT = layout_of(AUCTION)


def label(id_, labeller_id="p1", question_id="", answer=Answer.FAIR, free_text=""):
    a = pack_shares(2, [0.1, 0.2, 0.3, 0.4], [], LAYOUT, False)
    return Label(
        id_,
        labeller_id,
        question_id,
        1,
        dump_layout(LAYOUT),
        False,
        a,
        b"",
        int(answer),
        1,
        0,
        0,
        free_text,
    )


@pytest.fixture(scope="module")
def postgres_url():
    with postgres_cluster() as cluster:
        cluster.start()
        yield cluster.url.replace("postgresql:", "postgresql+psycopg:")


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/labels.db"
    server_url, name = request.getfixturevalue("postgres_url"), f"d{uuid.uuid4().hex}"
    engine = sa.create_engine(server_url, isolation_level="AUTOCOMMIT", poolclass=sa.NullPool)
    with engine.connect() as connection:
        connection.exec_driver_sql(f"CREATE DATABASE {name}")
    return sa.make_url(server_url).set(database=name).render_as_string(hide_password=False)


@pytest.fixture
def store(url):
    with closing(LabelStore(url, create=True)) as store:
        yield store


def ids(store, mechanism="feed"):
    return [label.id for _, label in store.scan(mechanism)]


def test_a_label_comes_back_as_it_went_in_and_is_stored_once(store):
    labels = [label("1", free_text="Über 😀\nzwei"), label("2")]
    assert store.add("feed", [labels, labels[:1]]) == (2, 1)
    assert store.add("feed", [labels]) == (0, 2)
    assert store.add("other", [labels[:1]]) == (1, 0)
    assert [stored for _, stored in store.scan("feed")] == labels


def test_another_label_under_a_taken_id_stores_nothing(store):
    store.add("feed", [[label("1")]])
    with pytest.raises(IdTakenError, match="'1' already belongs"):
        store.add("feed", [[label("2")], [label("1", answer=Answer.UNFAIR)]])
    assert ids(store) == ["1"]


def test_writers_at_once_store_each_label_once(store):
    with ThreadPoolExecutor(4) as pool:
        added = pool.map(lambda n: store.add("feed", [[label(str(n // 4))]]), range(40))
    assert sum(stored for stored, _ in added) == len(ids(store)) == 10


def test_deleted_labels_stay_known_to_the_trainer(store, url):
    store.add("feed", [[label("1"), label("2", "p2"), label("3", "p2", answer=Answer.NONE)]])
    store.add("other", [[label("2", "p2")]])
    before = stored_labels(url, "feed", AUCTION)
    assert store.delete("feed", labeller_id="p2", ids=["1", "2"]) == 1
    assert store.delete("feed", labeller_id="p2") == 1
    after = stored_labels(url, "feed", AUCTION)
    assert after.fingerprints.tolist() == before.fingerprints.tolist()[:1]
    assert set(after.known) == set(before.known) > set(before.fingerprints)
    assert ids(store, "other") == ["2"]
    with pytest.raises(InvalidInputError, match="which labels"):
        store.delete("feed")


def test_deleting_leaves_no_trace_in_sqlite_files(tmp_path):
    with closing(LabelStore(f"sqlite:///{tmp_path}/labels.db", create=True)) as store:
        for n in range(50):
            store.add(
                "feed", [[label(f"SECRET{n}", "SECRET", free_text="SECRET" * 900), label(str(n))]]
            )
        with store.asking("feed", "SECRET", ["q"]) as asked:
            asked.chosen = ["q"]
        store.delete("feed", labeller_id="SECRET")
        assert [path.name for path in tmp_path.iterdir() if b"SECRET" in path.read_bytes()] == []


def test_asking_counts_answers_and_handouts(store):
    store.add("feed", [[label(str(n), f"p{n}", "q1") for n in range(9)] + [label("x", "p2", "q2")]])
    with store.asking("feed", "p1", ["q1", "q2", "q3"]) as asked:
        asked.chosen = ["q3"]
    with store.asking("feed", "p1", ["q1", "q2", "q3", "q4"]) as asked:
        assert asked.people == {"q1": 3, "q2": 1, "q3": 1}
        assert (asked.answered, asked.handed) == ({"q1"}, {"q3"})


def test_the_trainer_creates_no_store(url, tmp_path):
    for _ in range(2):
        found = stored_labels(url, "feed", AUCTION)
        assert (found.store_exists, found.labels.a.shape) == (False, (0, 2, 2))
    assert list(tmp_path.iterdir()) == []


def test_processes_that_start_together_migrate_once(url):
    script = (
        "import sys, alembic.command; from pn_core.labels.store import LabelStore\n"
        "print(flush=True); input(); sys.exit(not LabelStore(sys.argv[1], create=True).ping())"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    processes = [subprocess.Popen([sys.executable, "-c", script, url], **pipes) for _ in range(3)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.write(b"\n")
    assert [process.wait(60) for process in processes] == [0, 0, 0]


def test_migrations_give_the_schema_and_a_newer_one_is_refused(store, url):
    assert ScriptDirectory(ROOT / "core/pn_core/labels/migrations").get_heads() == [
        schema.LABEL_STORE.revision
    ]
    assert store.ping()
    with sa.create_engine(url, poolclass=sa.NullPool).begin() as connection:
        context = MigrationContext.configure(
            connection, opts={"version_table": "label_store_version"}
        )
        assert compare_metadata(context, schema.metadata) == []
        connection.exec_driver_sql("UPDATE label_store_version SET version_num = '0999'")
    with pytest.raises(StoreUnavailableError, match=r"format 0999.*upgrade PreferenceNet"):
        stored_labels(url, "feed", AUCTION)


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://user:hunter2@/labels?host={}",
        "postgresql://user@/labels?host={}&password=hunter2",
        "postgresql://user:a@hunter2@/labels?host={}",
        "postgresql://user:hunter2@db:port/labels",
        "mysql://user:hunter2@/labels",
        "hunter2",
    ],
)
def test_no_message_shows_a_password(url, tmp_path):
    with pytest.raises((InvalidInputError, StoreUnavailableError)) as caught:
        stored_labels(url.format(tmp_path), "feed", AUCTION)
    assert "hunter2" not in str(caught.value)


def test_a_file_that_is_no_database_is_named(tmp_path):
    (tmp_path / "labels.db").write_text("id,answer\n" * 100)
    with pytest.raises(StoreUnavailableError, match=r"labels\.db cannot be used: file is not"):
        stored_labels(f"sqlite:///{tmp_path}/labels.db", "feed", AUCTION)


def test_only_the_owner_can_read_the_files_of_a_new_store_or_an_old_one(tmp_path):
    shutil.copy(ROOT / "tests/labels/fixtures/format-0001.sqlite", tmp_path / "old.db")
    (tmp_path / "old.db").chmod(0o644)
    for name in ("old.db", "new.db"):
        with closing(LabelStore(f"sqlite:///{tmp_path}/{name}", create=True)) as store:
            assert store.ping()
            files = [tmp_path / f"{name}{suffix}" for suffix in ("", "-wal", "-shm")]
            assert {file.stat().st_mode & 0o777 for file in files} == {0o600}


def test_a_long_write_does_not_make_the_store_unhealthy(store):
    def batches():
        yield [label("1")]
        assert store.ping()

    assert store.add("feed", batches()) == (1, 0)


@pytest.mark.parametrize("url", ["postgresql"], indirect=True)
def test_a_read_only_database_is_unhealthy_before_any_label_is_sent(store, url):
    assert store.ping()
    read_only = sa.make_url(url).update_query_dict(
        {"options": "-c default_transaction_read_only=on"}
    )
    with closing(LabelStore(read_only.render_as_string(False), create=True)) as standby:
        assert (ids(standby), standby.ping()) == ([], False)


def test_a_submission_withdraws_and_stays_within_its_labellers_room(store, monkeypatch):
    monkeypatch.setattr("pn_core.labels.store.MAX_LABELLER_BYTES", 1000)
    store.submit("feed", [label("1", free_text="x" * 500)], [])
    with pytest.raises(InvalidInputError, match="limit for one labeller"):
        store.submit("feed", [label("2", free_text="x" * 500)], [])
    store.submit("feed", [label("2", free_text="x" * 500)], ["1"])
    assert ids(store) == ["2"]


@pytest.mark.parametrize("migrate", [False, True])
@pytest.mark.parametrize("revision", ["0001", "0002"])
def test_a_stored_format_opens_whole(tmp_path, revision, migrate):
    shutil.copy(ROOT / f"tests/labels/fixtures/format-{revision}.sqlite", tmp_path / "labels.db")
    url = f"sqlite:///{tmp_path}/labels.db"
    with closing(LabelStore(url, create=migrate)) as store:
        assert [label.free_text for _, label in store.scan("feed")] == [*[""] * 4, "Même mélange."]
    with sa.create_engine(url, poolclass=sa.NullPool).connect() as connection:
        found = connection.exec_driver_sql("SELECT version_num FROM label_store_version").scalar()
    assert found == (schema.LABEL_STORE.revision if migrate else revision)
    found = stored_labels(
        url, "feed", SlotsAuction(slots=("women", "men"), bidders=("acme", "zenith"))
    )
    assert found.labels.a.reshape(2, 4).tolist() == [[0.1, 0.2, 0.3, 0], [0.5] * 4]
    assert found.labels.a_eligible[0].tolist() == [[True, True], [True, False]]
    assert found.labels.b[1].tolist() == [[0.9, 0.1], [0.25, 0.75]]
    assert found.labels.bidder_basis.tolist() == [False, True]
    assert (found.labels.votes_for.tolist(), found.labels.votes_against.tolist()) == (
        [1, 2],
        [0, 5],
    )
    assert found.left_out == {FAILED_CHECK: 1}
    # Bundles hold these numbers, so the hash can never change. The second label was deleted.
    assert {17797172410793473910, 1962751598315765836} < set(found.known.tolist())


@pytest.mark.parametrize("url", ["postgresql"], indirect=True)
def test_lopsided_statistics_do_not_make_postgresql_read_every_label_for_every_id(store, url):
    engine = sa.create_engine(url, poolclass=sa.NullPool, isolation_level="AUTOCOMMIT")
    store.add("votes", [[label(str(n)) for n in range(5000)]])
    with engine.connect() as connection:
        connection.exec_driver_sql("ANALYZE")
    with store.asking("votes", "p1", [f"q{n}" for n in range(1000)]):
        pass
    store.add("new", [[label(f"{batch}-{n}") for n in range(100)] for batch in range(50)])
    store.close()
    with engine.connect() as connection:
        read = "SELECT seq_tup_read + idx_tup_fetch, n_tup_ins FROM pg_stat_user_tables"

        def counts():
            return connection.exec_driver_sql(f"{read} WHERE relname = 'labels'").one()

        eventually(lambda: counts().n_tup_ins == 10_000)
        assert counts()[0] < 1_000_000
