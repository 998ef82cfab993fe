"""Starting, stopping and dying."""

import asyncio
import http.client
import os
import queue
import signal
import subprocess
import sys
import threading
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import grpc
import psutil
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from pn_core.auction_log.files import read_entries
from pn_server.engine.meter import Meter
from pn_server.process import metrics
from pn_server.process.address import Address
from pn_server.process.reporter import Reporter
from preferencenet.v1 import auction_pb2 as pb
from preferencenet.v1 import auction_pb2_grpc, labels_pb2, labels_pb2_grpc
from tests.server.calls import (
    big_batch,
    promote,
    refused,
    request,
    send_one_thorough,
    side_process,
    submission,
)
from tests.support.server import PN_SERVER, eventually, running_server

METRICS = "--metrics", "127.0.0.1:0"


def failure_of(tmp_path, *arguments):
    ended = subprocess.run(
        [PN_SERVER, *arguments], cwd=tmp_path, capture_output=True, text=True, timeout=60
    )
    assert ended.returncode != 0
    assert "Traceback" not in ended.stderr
    return ended.stderr


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("workers", ["1", "2"])
def test_a_second_server_on_a_taken_port_fails(server, tmp_path, workers):
    assert "cannot listen" in failure_of(tmp_path, "--listen", server.address, "--workers", workers)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--listen", "50051"], "HOST:PORT"),
        (["--listen", "127.0.0.1:0", "--labels", "labels.db"], "--labels"),
        (["--listen", "127.0.0.1:0", "--labels", "labels.db", "--workers", "2"], "--labels"),
    ],
)
def test_a_wrong_option_is_named(tmp_path, arguments, cause):
    assert cause in failure_of(tmp_path, *arguments)


def test_the_server_never_imports_torch_and_help_imports_nothing_heavy():
    code = (
        "import sys, pn_server.cli; assert not {'grpc', 'numpy'} & {*sys.modules};"
        "import pn_server.process.worker; assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_it_starts_before_any_mechanism_and_without_a_label_store(models, tmp_path):
    later = type(models)(tmp_path / "later")
    with running_server(later.root, f"sqlite:///{tmp_path}/absent/labels.db", *METRICS) as server:
        assert server.is_serving()
        assert not server.is_serving("AuctionService")
        assert server.http("/live") == "alive\n"
        with refused("NOT_FOUND", "none has been trained"):
            server.auctions.RunAuction(request())
        promote(later)
        eventually(lambda: server.is_serving("AuctionService"))
        assert server.auctions.RunAuction(request()).auction_id
        assert not server.is_serving("LabelService")


def test_an_acknowledged_label_survives_a_kill(models, labels_url):
    with running_server(models.root, labels_url) as server:
        assert labels_pb2_grpc.LabelServiceStub(server.channel).SubmitLabels(submission("x")).stored
        server.process.kill()
    with running_server(models.root, labels_url, "--listen", server.address) as server:
        ask = labels_pb2.ListLabelsRequest(mechanism="feed")
        listed = labels_pb2_grpc.LabelServiceStub(server.channel).ListLabels(ask)
        assert [label.id for label in listed.labels] == ["x"]


def test_sigterm_drains_calls_streams_and_the_log(models, labels_url, tmp_path):
    with running_server(models.root, labels_url, "--auction-log", tmp_path / "log") as server:
        assert send_one_thorough(server).auction_id  # Its process is slow to start.
        outbox = queue.Queue()
        stream = server.auctions.StreamAuctions(iter(outbox.get, None))
        slow = big_batch(3, regret_check=pb.REGRET_CHECK_THOROUGH)
        call = server.auctions.BatchRunAuctions.future(slow)
        outbox.put(request())
        assert next(stream).auction_id
        watch = health_pb2_grpc.HealthStub(server.channel).Watch(health_pb2.HealthCheckRequest())
        assert next(watch).status == health_pb2.HealthCheckResponse.SERVING
        children = psutil.Process(server.process.pid).children()
        server.process.terminate()
        assert next(watch).status == health_pb2.HealthCheckResponse.NOT_SERVING
        with refused("UNAVAILABLE", "stopping"):  # And not cancelled at the end of the grace.
            next(watch)
        assert all(response.auction_id for response in call.result().responses)
        with refused("UNAVAILABLE", "stopping"):
            next(stream)
        outbox.put(None)
        assert server.process.wait(60) == 0
        assert "Traceback" not in server.log_path.read_text()
    assert len(list(read_entries(tmp_path / "log"))) == 5
    eventually(lambda: all(map(is_gone, children)))


def test_workers_share_calls_are_replaced_and_die_with_the_server(models, labels_url, tmp_path):
    with running_server(models.root, labels_url, "--workers", 2, *METRICS) as server:

        def call_on_new_connections(count):
            with ExitStack() as stack:
                for _ in range(count):
                    own = [("grpc.use_local_subchannel_pool", 1)]
                    channel = stack.enter_context(grpc.insecure_channel(server.address, own))
                    auction_pb2_grpc.AuctionServiceStub(channel).RunAuction(request())

        assert "cannot listen" in failure_of(tmp_path, "--listen", server.address, "--workers", "2")
        call_on_new_connections(20)
        assert server.metric("pn_auctions_total") == 20
        os.kill(server.events("starting")[0]["pid"], signal.SIGKILL)
        eventually(lambda: server.events("worker died"))
        call_on_new_connections(20)
        eventually(lambda: server.metric("pn_workers_serving") == 2)
        assert server.metric("pn_auctions_total") == 40
        assert server.metric("pn_worker_restarts_total") == 1

        frozen = [psutil.Process(start["pid"]) for start in server.events("starting")[1:]]
        for worker in frozen:
            worker.suspend()
        eventually(lambda: all(map(is_gone, frozen)))
        assert len(server.events("worker is frozen")) == 2
        eventually(lambda: server.metric("pn_workers_serving") == 2)

        psutil.Process(server.process.pid).suspend()
        call_on_new_connections(10)
        psutil.Process(server.process.pid).resume()
        eventually(lambda: server.metric("pn_auctions_total") == 50)
        assert server.metric("pn_worker_restarts_total") == 3
        children = psutil.Process(server.process.pid).children()
        server.process.kill()
        eventually(lambda: all(map(is_gone, children)))


def test_a_supervisor_that_takes_no_reports_holds_up_nothing_and_misses_no_count():
    meter, reading, reports = Meter(), threading.Event(), []

    async def count():
        reporter = Reporter(meter, lambda report: reading.wait() and reports.append(report), None)
        for _ in range(1000):
            meter.add("pn_expired_auctions", ())
            reporter.report({}, serving=True)
        reading.set()
        reporter.report_last(30)

    asyncio.run(count())
    assert [sum(report.counts.values()) for report in reports] == [1, 999]


def test_the_liveness_probe_fails_once_the_workers_fall_silent(monkeypatch):
    totals = metrics.MetricTotals()
    address = metrics.serve_metrics(Address("127.0.0.1", 0), totals)

    def probe():
        with closing(http.client.HTTPConnection(*address, timeout=30)) as connection:
            connection.request("GET", "/live")
            return connection.getresponse().status

    totals.add(0, metrics.Report(Meter().take(), serving=False))
    assert probe() == 200
    monkeypatch.setattr(metrics, "SILENCE_S", 0)
    totals.add(0, metrics.Report(Meter().take(), serving=True))
    assert probe() == 503


def test_logging_to_a_pipe_that_nobody_reads_holds_nothing_up():
    code = (
        "import logging; from pn_server.process.logs import configure_logs; configure_logs();"
        "[logging.error('x' * 1000) for _ in range(200)]"
    )
    with subprocess.Popen([sys.executable, "-c", code], stderr=subprocess.PIPE) as process:
        assert process.wait(60) == 0
        assert b'"level": "error"' in process.stderr.readline()


def test_a_store_process_that_dies_loses_no_answered_label_and_keeps_no_import(models, labels_url):
    def halves(between):
        yield labels_pb2.ImportLabelsRequest(mechanism="feed", labels=[imported], more=True)
        between()
        yield labels_pb2.ImportLabelsRequest()

    def spools():
        return [fd for fd in Path(f"/proc/{stores.pid}/fd").iterdir() if is_unnamed(fd)]

    def is_unnamed(fd):
        with suppress(FileNotFoundError):
            return str(fd.readlink()).endswith("(deleted)")

    def kill():
        eventually(spools)
        stores.kill()

    imported = submission("imported").labels[0]
    with running_server(models.root, labels_url) as server:
        stub = labels_pb2_grpc.LabelServiceStub(server.channel)
        assert stub.SubmitLabels(submission("kept")).stored == 1
        stores, given_up = side_process(server, "uses the stores"), threading.Event()
        abandoned = stub.ImportLabels.future(halves(given_up.wait))
        eventually(spools)
        abandoned.cancel()
        given_up.set()
        eventually(lambda: not spools())
        with refused("UNAVAILABLE", "retry"):
            stub.ImportLabels(halves(kill))
        listed = stub.ListLabels(labels_pb2.ListLabelsRequest(mechanism="feed"))
        assert [label.id for label in listed.labels] == ["kept"]
