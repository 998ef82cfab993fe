"""Starting, stopping and dying."""

import os
import queue
import signal
import subprocess
import sys
from contextlib import ExitStack

import grpc
import psutil
import pytest

from pn_common.errors import InvalidInputError
from pn_core.auction_log.files import read_entries
from pn_core.bundles import runtime
from preferencenet.v1 import auction_pb2 as pb
from preferencenet.v1 import auction_pb2_grpc, labels_pb2, labels_pb2_grpc
from tests.server.calls import big_batch, promote, refused, request, send_one_thorough, submission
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


def test_cuda_runs_or_fails_with_the_cause():
    if runtime.use_device("auto") != runtime.use_device("cpu"):
        pytest.skip("this machine has a GPU")
    with pytest.raises(InvalidInputError, match=r"--device cuda cannot be used: .*(driver|CUDA)"):
        runtime.use_device("cuda")


def test_the_server_never_imports_torch_and_help_imports_nothing_heavy():
    code = (
        "import sys, pn_server.cli; assert not {'grpc', 'numpy'} & {*sys.modules};"
        "import pn_server.process.worker; assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_it_starts_before_any_mechanism_and_without_a_label_store(models, tmp_path):
    later = type(models)(tmp_path / "later")
    with running_server(later.root, f"sqlite:///{tmp_path}/absent/labels.db") as server:
        assert server.is_serving()
        assert not server.is_serving("AuctionService")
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
        children = psutil.Process(server.process.pid).children()
        server.process.terminate()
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
        children = psutil.Process(server.process.pid).children()
        server.process.kill()
        eventually(lambda: all(map(is_gone, children)))
