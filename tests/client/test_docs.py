import re
import shlex
import subprocess
import sys

import pytest

from tests.support.bundles import make_bundle
from tests.support.delivery import make_steered
from tests.support.labelling import ROOT

NAMES = ("README.md", "docs/client.md", "docs/labelling.md")
PAGES = "\n".join((ROOT / name).read_text("utf-8") for name in NAMES)


@pytest.fixture(scope="module", autouse=True)
def mechanisms(site):
    site.serve(make_bundle(name="feed"))
    site.serve(make_steered(name="jobs"))


def test_the_python_examples_run(site):
    examples = re.findall(r"```python\n(.*?)```", PAGES, re.DOTALL)
    assert len(examples) >= 4
    script = "\n".join(examples).replace("127.0.0.1:50051", site.server.address)
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)


def test_the_commands_run(site, tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    pages = PAGES[PAGES.index("# The Python client") :]  # test_readme.py runs the README's.
    commands = re.findall(r"^pn-client (?!survey)(.*)", pages, re.MULTILINE)
    assert (
        "Deleted 8 labels"
        in [site.run(*shlex.split(command, comments=True)) for command in commands][-1]
    )
