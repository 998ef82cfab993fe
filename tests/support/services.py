"""PostgreSQL and nginx on loopback. A test that needs a missing one is skipped."""

import os
import re
import shutil
import socket
import socketserver
import struct
import subprocess
import tempfile
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.server import eventually, free_port

ROOT = Path(__file__).parents[2]


def program(name, *folders):
    """The path of a program, looked for in these folders first."""
    found = shutil.which(name, path=os.pathsep.join([*map(str, folders), os.environ["PATH"]]))
    return found or pytest.skip(f"{name} is not installed; .ci/run shows how to install it")


class Postgres:
    def __init__(self, home):
        self._bin = Path(program("initdb", *Path("/usr/lib/postgresql").glob("*/bin"))).parent
        self._home, self._port = home, free_port()
        self._as_user = []
        if os.geteuid() == 0:  # It refuses to run as root.
            shutil.chown(home, "postgres")
            # Not subprocess's `user`, whose full fork is unsafe beside gRPC's threads.
            self._as_user = ["setpriv", "--reuid=postgres"]
        self.url = f"postgresql://pn@127.0.0.1:{self._port}/postgres"
        self._run("initdb", "--username=pn", "--auth=trust", "--encoding=UTF8", "--no-sync")

    def start(self):
        options = f"-p {self._port} -h 127.0.0.1 -k {self._home}"
        self._run("pg_ctl", "start", "--wait", "--log=log", "-o", options)

    def crash(self, *, check=True):
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate", check=check)

    def _run(self, name, *arguments, check=True):
        command = [*self._as_user, self._bin / name, "-D", "data", *arguments]
        subprocess.run(command, cwd=self._home, check=check, capture_output=True)


@contextmanager
def postgres_cluster():
    """A new cluster, not yet started."""
    with tempfile.TemporaryDirectory() as home:
        cluster = Postgres(home)
        try:
            yield cluster
        finally:
            cluster.crash(check=False)


def _nginx():
    return program("nginx", *os.get_exec_path(), "/usr/sbin")


def nginx_follows_dns():
    said = subprocess.run([_nginx(), "-v"], capture_output=True, text=True)
    return tuple(map(int, re.findall(r"\d+", said.stderr)[:3])) >= (1, 27, 3)


@contextmanager
def running_dns(hosts):
    """A DNS server that answers any question with the IPv4 addresses now in `hosts`."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            query, link = self.request
            question = query[12 : query.index(0, 12) + 5]
            answers = [
                struct.pack(">HHHIH", 0xC00C, 1, 1, 1, 4) + socket.inet_aton(host) for host in hosts
            ]
            header = query[:2] + struct.pack(">5H", 0x8180, 1, len(answers), 0, 0)
            link.sendto(b"".join([header, question, *answers]), self.client_address)

    with socketserver.UDPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield f"127.0.0.1:{server.server_address[1]}"
        server.shutdown()


@contextmanager
def running_nginx(replica_addresses, *, dns=None):
    """nginx with deploy/nginx.conf in front of replicas. Gives its address.

    With the address of a DNS server, it looks their hosts up there. Every timeout that the file
    leaves at its default of a minute is one second.
    """
    nginx, port = _nginx(), free_port()
    site = (ROOT / "deploy/nginx.conf").read_text()
    site = site.replace("listen 50051", f"listen 127.0.0.1:{port}")
    if dns:
        site = site.replace("127.0.0.11", dns)
        site = site.replace("server:50051", f"server:{replica_addresses[0].partition(':')[2]}")
    else:
        site = re.sub(r"resolver .*", "", site)
        site = re.sub(
            r"server server:50051 resolve(.*)",
            lambda found: "".join(f"server {each}{found[1]}" for each in replica_addresses),
            site,
        )
    site = "client_body_timeout 1s; grpc_read_timeout 1s; grpc_send_timeout 1s;\n" + site
    kinds = "client_body", "proxy", "fastcgi", "uwsgi", "scgi"
    scratch = "".join(f"{kind}_temp_path {kind};" for kind in kinds)

    user = "user root;" if os.geteuid() == 0 else ""  # A build's default group may not exist.

    def is_listening():
        assert process.poll() is None, "nginx did not start"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with tempfile.TemporaryDirectory() as home:
        Path(home, "nginx.conf").write_text(
            f"{user} daemon off; master_process off; pid pid; error_log errors; events {{}}\n"
            f"http {{ access_log off; {scratch}\n{site} }}"
        )
        with subprocess.Popen([nginx, "-p", home, "-e", "errors", "-c", "nginx.conf"]) as process:
            try:
                eventually(is_listening)
                yield f"127.0.0.1:{port}"
            finally:
                process.kill()
