"""A real pn-server process for tests and benchmarks."""

import json
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc
from prometheus_client.parser import text_string_to_metric_families

from preferencenet.v1 import auction_pb2_grpc

PN_SERVER = str(Path(sys.executable).with_name("pn-server"))


def free_port():
    """For programs that cannot pick one themselves."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def eventually(condition, timeout_s=60):
    """Wait until `condition()` is true, and give its value."""
    deadline_s = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline_s, f"still false after {timeout_s} s"
        time.sleep(0.02)
    return value


@dataclass
class Server:
    process: subprocess.Popen
    log_path: Path
    address: str = ""
    channel: grpc.Channel | None = None

    @property
    def auctions(self):
        return auction_pb2_grpc.AuctionServiceStub(self.channel)

    def events(self, name):
        """The log's lines with this event."""
        lines = self.log_path.read_text().splitlines(keepends=True)
        entries = [json.loads(line) for line in lines if line[0] == "{" and line[-1] == "\n"]
        return [entry for entry in entries if entry["event"] == name]

    def is_serving(self, service=""):
        name = service and f"preferencenet.v1.{service}"
        stub = health_pb2_grpc.HealthStub(self.channel)
        reply = stub.Check(health_pb2.HealthCheckRequest(service=name), timeout=30)
        return reply.status == health_pb2.HealthCheckResponse.SERVING

    def http(self, path):
        """Needs `--metrics`."""
        url = f"http://{self.events('listening')[0]['metrics']}{path}"
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(url, timeout=30) as reply:
            return reply.read().decode()

    def metric(self, name, **labels):
        """The sum of a metric's samples that have these labels."""
        return sum(
            sample.value
            for family in text_string_to_metric_families(self.http("/metrics"))
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        )


@contextmanager
def running_server(models_dir, labels_url, *extra_args, prefix=(), program=PN_SERVER):
    """Start pn-server on a free port with a scratch ledger, unless `extra_args` says otherwise."""
    options = ["--models", models_dir, "--labels", labels_url, "--listen", "127.0.0.1:0"]
    with (
        tempfile.TemporaryDirectory(prefix="pn-server-") as home,
        Path(home, "server.log").open("wb") as log,
    ):
        options += ["--delivery", f"sqlite:///{home}/delivery.db"]
        command = list(map(str, [*prefix, program, *options, *extra_args]))
        server = Server(subprocess.Popen(command, stdout=log, stderr=log), Path(log.name))
        try:
            eventually(lambda: server.events("listening") or server.process.poll() is not None)
            assert server.events("listening"), server.log_path.read_text()
            server.address = server.events("listening")[0]["address"]
            options = ("grpc.use_local_subchannel_pool", 1), ("grpc.max_receive_message_length", -1)
            with grpc.insecure_channel(server.address, options) as server.channel:
                yield server
        finally:
            server.process.terminate()
            try:
                server.process.wait(30)
            finally:
                server.process.kill()
