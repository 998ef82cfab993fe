"""Debian's PostgreSQL and nginx on loopback. A test that needs a missing one is skipped."""

import os
import shutil
import socket
import subprocess
import tempfile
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


@contextmanager
def running_nginx(replica_addresses):
    """nginx with deploy/nginx.conf in front of two replicas. Gives its address."""
    nginx, port = program("nginx", "/usr/sbin"), free_port()
    site = (ROOT / "deploy/nginx.conf").read_text()
    site = site.replace("listen 50051", f"listen 127.0.0.1:{port}")
    for number, address in enumerate(replica_addresses, start=1):
        site = site.replace(f"server-{number}:50051", address)
    kinds = "client_body", "proxy", "fastcgi", "uwsgi", "scgi"
    scratch = "".join(f"{kind}_temp_path {kind};" for kind in kinds)

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with tempfile.TemporaryDirectory() as home:
        Path(home, "nginx.conf").write_text(
            "daemon off; master_process off; pid pid; error_log errors; events {}\n"
            f"http {{ access_log off; {scratch}\n{site} }}"
        )
        with subprocess.Popen([nginx, "-p", home, "-e", "errors", "-c", "nginx.conf"]) as process:
            try:
                eventually(is_listening)
                yield f"127.0.0.1:{port}"
            finally:
                process.kill()
