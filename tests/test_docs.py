"""The docs' specs and pn-trainer commands. tests/client and tests/server run the other examples."""

import re
import shlex
import shutil
import tomllib
from datetime import UTC, datetime

import click
import pytest
from click.testing import CliRunner

from pn_client.cli import command as pn_client
from pn_core.bundles.models import Models
from pn_server.cli import command as pn_server
from pn_trainer.cli import cli as pn_trainer
from pn_trainer.specs.reading import parse_spec
from tests.support.labelling import ROOT
from tests.test_stored_formats import STORED

PAGES = {path: path.read_text("utf-8") for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]}
TEXT = "\n".join(page for _, page in sorted(PAGES.items()))
SLOW = {"train", "retrain", "sweep", "reproduce"}
"""Their examples are parsed here. tests/trainer runs the commands, on shorter specs."""


def test_the_specs_are_valid():
    tables = map(tomllib.loads, re.findall(r"```toml\n(.*?)```", TEXT, re.DOTALL))
    assert [parse_spec(table) for table in tables if "auction" in table]


def test_the_trainers_commands_run(tmp_path, monkeypatch):
    home = shutil.copytree(STORED, tmp_path / "home")
    (home / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(home)
    monkeypatch.setenv("PN_SEARCHED", "10")
    shutil.copytree(STORED.with_name("format-2-ranked") / "models", "models", dirs_exist_ok=True)
    models = Models(home / "models")
    old = models.open("feed")
    new = old.revised(created_at=datetime.now(UTC))
    models.publish(new)
    logged = re.search('"auction_id":"(.*?)"', next(home.glob("auctions/*")).read_text())[1]
    lines = re.findall(r"^(?:\| `)?pn-trainer ([^`#\n]*)", TEXT, re.MULTILINE)
    assert {line.split()[0] for line in lines} == set(pn_trainer.commands)
    for line in lines:
        name, *words = shlex.split(line.replace("VERSION", new.version).replace("ID", logged))
        if name in SLOW:
            pn_trainer.commands[name].make_context(name, words)
        else:
            CliRunner().invoke(
                pn_trainer, [name, *words], catch_exceptions=False, standalone_mode=False
            )


@pytest.mark.parametrize("program", [pn_client, pn_server, pn_trainer])
def test_every_help_has_an_example(program):
    commands = program.commands.values() if isinstance(program, click.Group) else []
    assert [each.name for each in [program, *commands] if "Example" not in each.help] == []


def test_links_lead_somewhere():
    for path, page in PAGES.items():
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page):
            linked = (path.parent / target).resolve() if target else path
            assert linked.exists(), f"{path.name}: {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", PAGES[linked].lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
                assert anchor in anchors, f"{path.name}: {target}#{anchor}"
