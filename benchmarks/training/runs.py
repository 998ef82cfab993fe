"""What the training benchmarks share: running the trainer, and keeping results between runs."""

import contextlib
import io
import json
import multiprocessing
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path
from typing import Any

import click
import tomlkit

from pn_client import Client
from pn_common.errors import PreferenceNetError
from pn_core.bundles.models import Models
from pn_core.formats.slots.bundle import SlotsBundle
from pn_trainer.cli import cli
from pn_trainer.digests import code_digest, files_digest
from tests.support.server import eventually, running_server

NAME = "bench"
RESULTS = Path(__file__).parents[1] / "results"
Row = dict[str, Any]

jobs_option = click.option("--jobs", default=1, help="Cases to run at once, one on each core.")
only_option = click.option("--only", default="", help="Run the cases whose name has this in it.")


def spec_of(bidders: int | list[str], slots: int, demand: str = "additive", **tables: Any) -> Row:
    """The paper's setting of this size, with any tables replaced."""
    auction = {"slots": [f"s{j + 1}" for j in range(slots)], "bidders": bidders, "demand": demand}
    values = {"uniform": [2, 3] if demand == "unit" else [0, 1]}
    return {"name": NAME, "auction": auction, "values": values, **tables}


def write_spec(folder: Path, spec: Row) -> Path:
    (folder / "spec.toml").write_text(tomlkit.dumps(spec))
    return folder / "spec.toml"


def labels_url(folder: Path) -> str:
    return f"sqlite:///{folder}/labels.db"


def trainer(folder: Path, *arguments: object) -> SlotsBundle:
    """Run `pn-trainer train` or `retrain` in this process, and give the newest bundle."""
    options = ["--models", folder / "models", "--labels", labels_url(folder)]
    quiet = io.StringIO()
    with contextlib.redirect_stdout(quiet), contextlib.redirect_stderr(quiet):
        try:
            cli.main([*map(str, [*arguments, *options])], standalone_mode=False)
        except PreferenceNetError as error:
            # A failed bundle is kept, and its failures are part of the result.
            if "is not promoted" not in str(error):
                raise
    models = Models(folder / "models")
    return models.open(NAME, models.versions(NAME)[-1])


def train(folder: Path, spec: Row) -> SlotsBundle:
    return trainer(folder, "train", write_spec(folder, spec))


def retrain(folder: Path) -> SlotsBundle:
    """From the stored labels, and promoted however much revenue the preference costs."""
    return trainer(folder, "retrain", NAME, "--promote", "--max-revenue-loss", 1)


def measure(
    title: str,
    cases: Mapping[str, Callable[[], Row]],
    jobs: int,
    only: str,
    inputs: Sequence[Path] = (),
) -> dict[str, Row]:
    """Run the cases that have no saved result yet, from this code and these input files."""
    RESULTS.mkdir(exist_ok=True)
    own = files_digest([*sorted(Path(__file__).parent.glob("*.py")), *inputs])
    path = RESULTS / f"{title}-{code_digest()[:8]}{own[:8]}.json"

    def saved() -> dict[str, Row]:
        return dict(json.loads(path.read_text())) if path.exists() else {}

    cases = {name: case for name, case in cases.items() if only in name}
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
        running = {pool.submit(case): name for name, case in cases.items() if name not in saved()}
        for future in as_completed(running):
            path.write_text(json.dumps(saved() | {running[future]: future.result()}, indent=1))
            click.echo(f"{running[future]}: {future.result()}", err=True)
    return {name: saved()[name] for name in cases}


def print_rows(rows: Mapping[str, Row]) -> None:
    """As a Markdown table."""
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    lines = [["case", *columns], ["---"] * (len(columns) + 1)]
    lines += [[name, *(_cell(row.get(each, "")) for each in columns)] for name, row in rows.items()]
    click.echo("\n".join(f"| {' | '.join(line)} |" for line in lines))


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "**no**"
    return f"{value:.5g}" if isinstance(value, float) else str(value)


@contextlib.contextmanager
def served(folder: Path) -> Iterator[Client]:
    """A client of a real server on this folder's models and labels."""
    with (
        running_server(folder / "models", labels_url(folder)) as server,
        Client(server.address, timeout_s=300) as client,
    ):
        yield client


def wait_for(client: Client, bundle: SlotsBundle) -> None:
    """Until the server has seen a new bundle, and serves it unless it failed its gates."""
    newest = bool(bundle.manifest.failures)
    eventually(lambda: client.get_mechanism(NAME, newest=newest).version == bundle.version)
