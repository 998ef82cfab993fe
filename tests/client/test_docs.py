import re
import shlex
import subprocess
import sys

import pytest

from pn_core.bundles import rollout as rollouts
from tests.support.labelling import ROOT, publish
from tests.support.server import eventually

NAMES = ("README.md", "docs/client.md", "docs/labelling.md")
PAGES = "\n".join((ROOT / name).read_text("utf-8") for name in NAMES)


@pytest.fixture(scope="module", autouse=True)
def feed(site):
    rollouts.promote(site.models, "feed", publish(site.models, "feed").version)
    eventually(lambda: "feed" in [mechanism.name for mechanism in site.client.list_mechanisms()])


def test_the_python_examples_run(site):
    examples = re.findall(r"```python\n(.*?)```", PAGES, re.DOTALL)
    assert len(examples) == 4
    script = "\n".join(examples).replace("127.0.0.1:50051", site.server.address)
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)


def test_the_commands_run(site, tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    commands = re.findall(r"^pn-client (?!survey)(.*)", PAGES, re.MULTILINE)
    assert "Deleted 8 labels" in [site.run(*shlex.split(command)) for command in commands][-1]
