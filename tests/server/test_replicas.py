"""Replicas: behind nginx or found by DNS, and with PostgreSQL as their label store."""

import itertools
import queue
import socket
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import grpc
import psycopg
import pytest

from pn_core.bundles.models import Models
from preferencenet.v1 import auction_pb2_grpc, labels_pb2_grpc
from tests.server.calls import new_channel, promote, refused, repeating, request, submission
from tests.support.server import eventually, running_server
from tests.support.services import nginx_follows_dns, postgres_cluster, running_dns, running_nginx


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


def test_nginx_keeps_a_quiet_stream_open(server):
    with running_nginx([server.address]) as front, new_channel(front) as channel:
        outbox = queue.Queue()
        stream = auction_pb2_grpc.AuctionServiceStub(channel).StreamAuctions(iter(outbox.get, None))
        for pause_s in 0, 1.5:
            time.sleep(pause_s)
            outbox.put(request())
            assert next(stream).auction_id
        outbox.put(None)


@pytest.fixture(scope="module")
def twins(tmp_path_factory):
    """Two replicas on one port of two loopback addresses. Their versions tell them apart."""
    with ExitStack() as stack:
        port, replicas = 0, []
        for host in "127.0.0.1", "127.0.0.2":
            models = Models(tmp_path_factory.mktemp("replica"))
            version, labels = promote(models), f"sqlite:///{models.root}/labels.db"
            options = "--listen", f"{host}:{port}", "--max-connection-age-s", 0.5
            replica = stack.enter_context(running_server(models.root, labels, *options))
            replica.host, replica.version, port = host, version, replica.address.partition(":")[2]
            replicas.append(replica)
        yield replicas


def wait_until_both_answer(channel, hosts, twins):
    send = auction_pb2_grpc.AuctionServiceStub(channel).RunAuction
    eventually(lambda: not send.future(request(), timeout=30).exception())
    with repeating(lambda: send(request(), timeout=30).mechanism_version) as versions:
        hosts.append(twins[1].host)
        eventually(lambda: twins[1].version in versions, timeout_s=20)
    assert set(versions) == {replica.version for replica in twins}


def test_a_new_replica_gets_calls_from_a_client_that_is_already_connected(twins):
    options = (
        ("grpc.lb_policy_name", "round_robin"),
        ("grpc.dns_min_time_between_resolutions_ms", 100),
    )
    with running_dns(hosts := [twins[0].host]) as dns:
        port = twins[0].address.partition(":")[2]
        with new_channel(f"dns://{dns}/replicas.test.:{port}", *options) as channel:
            wait_until_both_answer(channel, hosts, twins)


def test_nginx_finds_a_new_replica(twins):
    if not nginx_follows_dns():
        pytest.skip("deploy/nginx.conf follows DNS only with nginx 1.27.3 or later")
    with (
        running_dns(hosts := [twins[0].host]) as dns,
        running_nginx([twins[0].address], dns=dns) as front,
        new_channel(front) as channel,
    ):
        wait_until_both_answer(channel, hosts, twins)


def test_a_stream_outlives_its_connections_age(twins):
    outbox = queue.Queue()
    stream = twins[0].auctions.StreamAuctions(iter(outbox.get, None))
    for pause_s in 0, 1:
        time.sleep(pause_s)
        outbox.put(request())
        assert next(stream).auction_id
    outbox.put(None)


def test_a_caller_that_pings_is_not_cut_off(server):
    settings, ping, ack = 4, 6, 1
    host, port = server.address.split(":")
    with socket.create_connection((host, port), timeout=30) as link, link.makefile("rb") as frames:
        link.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + struct.pack(">IBI", settings, 0, 0))
        for number in range(10):
            link.sendall(struct.pack(">IBIQ", 8 << 8 | ping, 0, 0, number))
            kind = flags = payload = None
            while (kind, flags) != (ping, ack):
                head, flags, _ = struct.unpack(">IBI", frames.read(9))
                kind, payload = head & 255, frames.read(head >> 8)
                assert b"too_many_pings" not in payload
            assert int.from_bytes(payload) == number
