"""Replicas behind nginx, with PostgreSQL as their label store."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import grpc
import psycopg
import pytest

from preferencenet.v1 import auction_pb2_grpc, labels_pb2_grpc
from tests.server.calls import refused, repeating, request, submission
from tests.support.server import eventually, running_server
from tests.support.services import postgres_cluster, running_nginx


@pytest.fixture
def database():
    with postgres_cluster() as cluster:
        cluster.start()
        yield cluster


def rows(database, query):
    with psycopg.connect(database.url) as connection:
        return [row[0] for row in connection.execute(query)]


def wait_for_more(answers, count=20):
    """Until this many more calls have succeeded."""
    start = len(answers)
    eventually(lambda: sum(not isinstance(a, grpc.RpcError) for a in answers[start:]) >= count)


def test_no_label_is_lost_or_doubled_when_a_replica_and_then_the_database_die(models, database):
    with ExitStack() as stack:

        def start_replica(_=None):
            return stack.enter_context(running_server(models.root, database.url))

        with ThreadPoolExecutor() as threads:
            first, second = threads.map(start_replica, range(2))
        eventually(lambda: first.is_serving("LabelService") and second.is_serving("LabelService"))
        assert len(rows(database, "SELECT version_num FROM label_store_version")) == 1
        for replica in first, second:
            assert '"level": "error"' not in replica.log_path.read_text()

        front = stack.enter_context(running_nginx([first.address, second.address]))
        channel = stack.enter_context(grpc.insecure_channel(front))
        auctions = auction_pb2_grpc.AuctionServiceStub(channel)
        labels = labels_pb2_grpc.LabelServiceStub(channel)
        ids, acknowledged = (f"label-{number}" for number in itertools.count()), []
        pending = [next(ids)]

        def submit():
            """Send a label until it is acknowledged, with the one before it again as a retry."""
            for label_id in acknowledged[-1:] + pending:
                labels.SubmitLabels(submission(label_id), timeout=30)
            acknowledged.append(pending.pop())
            pending.append(next(ids))

        with repeating(submit) as submitted:
            wait_for_more(submitted)
            first.process.kill()
            wait_for_more(submitted)
            with repeating(lambda: auctions.RunAuction(request(), timeout=30)) as answers:
                database.crash()
                eventually(lambda: not second.is_serving("LabelService"))
                with refused("UNAVAILABLE", "label store"):
                    labels.SubmitLabels(submission("refused"))
                late = start_replica()
                for replica in second, late:
                    assert replica.is_serving("AuctionService")
                    assert replica.auctions.RunAuction(request()).auction_id
                assert not late.is_serving("LabelService")
                database.start()
                wait_for_more(submitted)
            eventually(
                lambda: late.is_serving("LabelService") and second.is_serving("LabelService")
            )

    assert not [answer for answer in answers if isinstance(answer, grpc.RpcError)]
    stored = rows(database, "SELECT id FROM labels")
    assert len(stored) == len(set(stored))
    assert set(acknowledged) <= set(stored) <= {*acknowledged, *pending}
