"""The README's walkthrough, with its own commands, on an export that is as messy as real ones."""

import re
import shlex
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
from click.testing import CliRunner

from pn_client.cli import command as pn_client
from pn_trainer.cli import cli as pn_trainer
from tests.support import job_board
from tests.support.labelling import ROOT
from tests.support.server import eventually, running_server

README = (ROOT / "README.md").read_text("utf-8")
HEADER = "Timestamp;Search ID;Employer;Max CPC;Pred. CTR;Floor;Visitor gender;Company size"


def write_export(path):
    """A title, semicolons, decimal commas, percentages, and cents that nothing marks as such."""
    market = job_board.Market(ads=12, typical=6, most=10)
    auctions = market.sample(800, np.random.default_rng(0))
    lines = ["Sponsored jobs, week 1", "", HEADER]
    for row, column in zip(*np.nonzero(auctions.ad >= 0), strict=True):
        ad, time = auctions.ad[row, column], datetime(2026, 1, 5) + timedelta(minutes=5 * int(row))
        numbers = f"{100 * auctions.bid[row, column]:.1f};{auctions.quality[row, column]:.2%};10"
        segment, size = ("Female", "Male")[auctions.segment[row]], job_board.SIZES[market.size[ad]]
        lines.append(f"{time};S-{row};Müller {ad};{numbers.replace('.', ',')};{segment};{size}")
    path.write_text("\r\n".join(lines), "cp1252")


def typed(start, *more):
    """Run the README's command that starts so, on our export, and give what it prints."""
    (line,) = re.findall(rf"^{start}[^#>\n]*", README, re.MULTILINE)
    line = line.replace("examples/bid-log.csv", "export.csv").replace(" ID", " S-7")
    program, *words = shlex.split(line)
    command = {"pn-client": pn_client, "pn-trainer": pn_trainer}[program]
    options = {"catch_exceptions": False, "standalone_mode": False}
    return CliRunner().invoke(command, [*words, *more], **options).stdout


def test_it_leads_from_an_export_to_a_goals_delivery_and_a_charge(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_export(Path("export.csv"))
    options = re.search(r"^--column .*", README, re.MULTILINE)[0]
    typed("pn-trainer inspect", *shlex.split(options))
    spec = re.sub(r"(?m)^# (?=\[\[|\w+ = )", "", Path("jobs.toml").read_text())
    positions = re.search(r"`(positions = .*?)`", README)[1]
    Path("jobs.toml").write_text(re.sub(r"(?m)^positions = .*", positions, spec))
    assert "is now current" in typed("pn-trainer train")
    typed("pn-trainer report")
    assert "It passed every check" in Path("jobs-report.html").read_text()

    (serve,) = re.findall(r"^pn-server ([^#\n]*)", README, re.MULTILINE)
    with running_server("models", "sqlite:///labels.db", *shlex.split(serve)) as server:
        monkeypatch.setenv("PN_SERVER", server.address)
        awards = typed("pn-client auction")
        eventually(lambda: "Müller" in typed("pn-client delivery"))
        assert "parity: " in typed("pn-client delivery")
    assert awards.count("(request S-") == 800
    assert "Warning" not in awards
    bidder, price = re.search(r"(?s)request S-7,.*?\ntop +(Müller \d+) +(\S+)", awards).groups()
    assert 0.1 <= float(price) < 10  # The cents were read as cents, in serving too.
    explained = typed("pn-trainer replay")
    assert f"{bidder!r} paid {float(price):.6f} for 'top'" in explained
    assert "the least bid that holds 'top', set by" in explained
