"""The product as installed outside the checkout, from a wheel and from a git URL."""

import json
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

from pn_core.bundles.models import Models
from tests.support.server import running_server

ROOT = Path(__file__).parents[1]
SPEC = """
name = "feed"
auction = { slots = ["women", "men"], bidders = 2 }
values = { uniform = [0.0, 1.0] }
training = { effort = 0.2 }
"""


def run(*command, **options):
    ended = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    return ended.stdout


def install(home, requirement, *, borrow):
    """Install into a new environment, and give its bin folder.

    With `borrow`, dependencies come from the tests' own environment, since PyTorch takes minutes
    to install. A path in a .pth file does not bring along the checkout's editable install.
    """
    venv.create(home / "venv", symlinks=True)
    programs = home / "venv/bin"
    options = ["--constraint", ROOT / "constraints.txt"]
    if borrow:
        (packages,) = home.glob("venv/lib/*/site-packages")
        (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
        options = ["--no-index", "--no-build-isolation", "--no-deps", "--ignore-installed"]
    pip = sys.executable, "-m", "pip", "--python", programs / "python"
    run(*pip, "install", "--no-compile", *options, requirement, cwd=home)
    where = run(programs / "python", "-c", "import pn_client; print(pn_client.__file__)", cwd=home)
    assert Path(where).is_relative_to(home)
    return programs


@pytest.fixture(scope="session")
def repository(tmp_path_factory):
    """A git repository of the working tree as it is now, without what git ignores."""
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    copy = tmp_path_factory.mktemp("repository")
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listed.split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    author = "-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"
    for step in ["init"], ["add", "."], [*author, "commit", "--message=Copy"]:
        run("git", *step, cwd=copy)
    return copy


@pytest.fixture(scope="session")
def wheel(repository, tmp_path_factory):
    dist = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", dist, repository)
    return next(dist.glob("*.whl"))


def test_an_install_from_git_has_the_files_of_the_wheel(wheel, repository, tmp_path):
    install(tmp_path, f"preferencenet @ git+file://localhost{repository}", borrow=True)
    (installed,) = tmp_path.glob("venv/lib/*/site-packages")
    with zipfile.ZipFile(wheel) as packed:
        assert [name for name in packed.namelist() if not (installed / name).exists()] == []


def test_an_installed_copy_trains_reports_and_serves(wheel, tmp_path):
    programs = install(tmp_path, f"preferencenet[server,trainer] @ {wheel.as_uri()}", borrow=True)
    (tmp_path / "feed.toml").write_text(SPEC.replace("0.2", "0.05"))
    run(programs / "pn-trainer", "train", "feed.toml", cwd=tmp_path)
    run(programs / "pn-trainer", "report", "feed", cwd=tmp_path)
    models, labels_url = Models(tmp_path / "models"), f"sqlite:///{tmp_path}/labels.db"
    with running_server(models.root, labels_url, program=programs / "pn-server") as server:
        auction = "auction", "feed", ROOT / "examples/bids.json", "--json"
        reply = run(programs / "pn-client", *auction, "--server", server.address, cwd=tmp_path)
        assert server.is_serving("LabelService")
    assert models.current("feed") in json.loads(reply).values()


def test_the_base_install_is_a_client_without_torch_or_onnx_runtime(wheel, tmp_path):
    programs = install(tmp_path, wheel, borrow=False)
    installed = {path.name for path in tmp_path.glob("venv/lib/*/site-packages/*")}
    assert not installed & {"torch", "onnxruntime", "numpy"}
    run(programs / "python", "-c", "from pn_client import AsyncClient, Client", cwd=tmp_path)
    assert "Example" in run(programs / "pn-client", "auction", "--help")
    for command, extra in (["pn-server"], "[server]"), (["pn-trainer", "list"], "[trainer]"):
        ended = subprocess.run(
            [programs / command[0], *command[1:]], capture_output=True, text=True, cwd=tmp_path
        )
        assert extra in ended.stderr
        assert "Traceback" not in ended.stderr
