import csv
import json
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import distributed
import pytest

from pn_core.bundles.models import Models
from pn_core.formats.slots.design import SEATED
from pn_trainer.research.published import experiments, select
from tests.support.labelling import ROOT
from tests.support.server import eventually, free_port
from tests.support.trainer import PN_TRAINER, SPEC, pn_trainer

DASK = str(Path(sys.executable).with_name("dask"))
ON_LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
SWEEP = ["sweep", "spec.toml", "--seeds", "1, 2", "--device", "cpu"]


def table(path):
    return list(csv.DictReader(path.read_text().splitlines()))


@contextmanager
def running(command, folder):
    with subprocess.Popen(command, cwd=folder) as process:
        try:
            yield process
        finally:
            process.kill()


def test_a_sweep_on_a_cluster_survives_a_worker_and_equals_a_local_one(tmp_path):
    (tmp_path / "spec.toml").write_text(SPEC.replace("0.2", "0.05").replace("= 2", '= ["a", "b"]'))
    port = str(free_port())
    address = f"tcp://127.0.0.1:{port}"
    with ExitStack() as stack:

        def start(*command):
            return stack.enter_context(running(command, tmp_path))

        start(DASK, "scheduler", "--port", port, *ON_LOOPBACK)
        options = [address, "--nthreads", "1", "--no-nanny", *ON_LOOPBACK]
        workers = {name: start(DASK, "worker", *options, "--name", name) for name in "ab"}
        client = stack.enter_context(distributed.Client(address, timeout=120))
        client.wait_for_workers(2, timeout=120)
        names = {at: each["name"] for at, each in client.scheduler_info()["workers"].items()}
        sweep = start(PN_TRAINER, *SWEEP, "--cluster", address, "--output", "remote")
        busy = eventually(lambda: [at for at, tasks in client.processing().items() if tasks], 120)
        workers[names[busy[0]]].kill()
        assert sweep.wait(300) == 0
        assert len(client.nthreads()) == 1

    pn_trainer(tmp_path, *SWEEP, "--jobs", "1")
    local, remote = (table(tmp_path / folder / "results.csv") for folder in ("sweep", "remote"))
    assert [row["seed"] for row in local] == ["1", "2"]
    assert local[0]["revenue"] != local[1]["revenue"]
    for here, there in zip(local, remote, strict=True):
        graphs = {
            Models(tmp_path / folder / "models")
            .open("feed", row["version"])
            .files[SEATED.mechanism]
            for folder, row in (("sweep", here), ("remote", there))
        }
        assert len(graphs) == 1
        assert here | {"seconds": 0, "version": 0} == there | {"seconds": 0, "version": 0}
    assert (tmp_path / "sweep/sweep.png").read_bytes().startswith(b"\x89PNG")


def test_reproduce_marks_a_row_that_falls_short_and_resumes(tmp_path):
    row = ["--table", "1", "--row", "4x4-additive-QUOTA", "--method", "truthful"]
    assert "SHORT: revenue" in pn_trainer(tmp_path, "reproduce", *row, "--effort", "0.01")
    (ours,) = table(tmp_path / "reproduction/results.csv")[:1]
    assert (ours["paper_revenue"], ours["revenue_target"]) == ("2.56", "1.526")
    assert (ours["shortened_to"], ours["regret"], ours["regret_in_range"]) == ("0.01", "0.0", "0.0")
    (saved,) = (tmp_path / "reproduction/results").iterdir()
    assert float(ours["revenue"]) == json.loads(saved.read_text())["audit"]["revenue"]["value"]

    pn_trainer(tmp_path, "reproduce", *row, "--effort", "0.01")
    assert Models(tmp_path / "reproduction/models").versions(ours["row"]) == [ours["version"]]
    assert ours["row"] in (tmp_path / "reproduction/results.md").read_text()


def test_every_experiment_is_a_valid_spec_of_its_own():
    assert len(select(["1", "5", "6", "figure-6"], [])) == 51
    assert len({(each.table, each.row) for each in experiments()}) == 51 + 8 + 24 + 5
    for each in experiments():
        assert each.spec("regretnet", 1).training.regret_budget == each.regretnet_regret_max
        assert each.spec("paper", 1).training.preference_multipliers == (each.table == "3")
        assert each.spec("paper-explicit", 1).preference.explicit
    (unequal,) = select([], ["additive-tvf-8to1"])
    assert unequal.spec("truthful", 1).values.ranges == ((0, 8), (0, 1))


@pytest.mark.skipif(not (ROOT.parent / "shared/targets.csv").exists(), reason="no targets.csv")
def test_the_targets_are_the_agreed_ones():
    targets = ("regretnet_regret_max", "regretnet_revenue_min", "truthful_revenue_min")
    for row in table(ROOT.parent / "shared/targets.csv"):
        setting = ("bidders", "slots", "demand", "first_bidder_scale", "rule", "noise")
        (ours,) = (
            each
            for each in select([row["source"].removeprefix("table ").replace(" ", "-")], [])
            if all(str(getattr(each, name)) == row[name] for name in setting)
        )
        assert [float(getattr(ours, name)) for name in targets] == [float(row[t]) for t in targets]
        assert (ours.pca, ours.revenue) == (float(row["paper_pca"]), float(row["paper_revenue"]))


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["reproduce", "--row", "2x2-aditive-tvf"], 'the nearest is "2x2-additive-tvf"'),
        (["sweep", "spec.toml", "--seeds", "1,-2"], '--seeds has "-2"'),
        (["sweep", "spec.toml", "--budgets", "0,003"], '--budgets has "0"'),
    ],
)
def test_a_mistake_gets_its_cause(tmp_path, arguments, complaint):
    (tmp_path / "spec.toml").write_text(SPEC)
    assert complaint in pn_trainer(tmp_path, *arguments, fails=True)
