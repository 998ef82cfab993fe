"""Wall time and peak memory of `pn-trainer train`, start-up, export and audit included.

python -m benchmarks.training.speed [--limits]

`--limits` runs the largest specs and a log of ten million rows, for their memory alone.
"""

import math
import multiprocessing
import os
import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import click
import numpy as np
import polars as pl

from benchmarks.training import runs
from tests.support.trainer import PN_TRAINER

_TVF = {"preference": {"rule": "tvf"}}
_REGRETNET = {"family": "regretnet", **_TVF}
CASES = {
    "cpu": {
        "truthful 2x2": (runs.spec_of(2, 2), 30),
        "truthful 2x2, TVF": (runs.spec_of(2, 2, **_TVF), 30),
        "truthful 5x10": (runs.spec_of(5, 10), 120),
        "truthful 5x10, TVF": (runs.spec_of(5, 10, **_TVF), 120),
        "truthful 80x4 unit": (runs.spec_of(80, 4, "unit"), 60),
        "regretnet 2x2, TVF": (runs.spec_of(2, 2, **_REGRETNET), 64),
        "regretnet 4x4, TVF": (runs.spec_of(4, 4, **_REGRETNET), 240),
        "regretnet 5x10, TVF": (runs.spec_of(5, 10, **_REGRETNET), 720),
    },
    "cuda": {
        "regretnet 2x2, TVF": (runs.spec_of(2, 2, **_REGRETNET), 20),
        "regretnet 5x10, TVF": (runs.spec_of(5, 10, **_REGRETNET), 60),
    },
}
"""With the most seconds for each: on two cores, and on an H100."""
_SHORT = {"training": {"effort": 0.02, "searched": 4}}
"""Memory does not depend on the number of steps, nor on how many auctions are searched."""
LIMITS = {
    "truthful 32x32, TVF": runs.spec_of(32, 32, **_TVF, **_SHORT),
    "truthful 128x8 unit, TVF": runs.spec_of(128, 8, "unit", **_TVF, **_SHORT),
    "regretnet 128x8, TVF": runs.spec_of(128, 8, **_REGRETNET, **_SHORT),
    "truthful 12x32 unit": runs.spec_of(12, 32, "unit", **_SHORT),
    "a log of ten million rows": runs.spec_of(4, 2, values={"log": "bids.parquet"}, **_SHORT),
}
_MOST_MEGABYTES = {"cpu": 2000, "cuda": 4000}


def _write_log(path: Path, rows: int = 10_000_000) -> None:
    """Auctions of five bidders on two slots, and one of 4,096 bidders."""
    row = pl.int_range(rows)
    pl.select(
        auction=(row // 10).clip(8192 // 10),
        bidder=pl.when(row < 8200).then(row // 2 % 4096).otherwise(row // 2 % 5),
        slot=pl.format("s{}", row % 2 + 1),
        bid=pl.Series(np.random.default_rng(0).lognormal(0, 0.5, rows).round(2)),
    ).write_parquet(path)


def _timed(spec: runs.Row, target_s: float, device: str) -> runs.Row:
    with tempfile.TemporaryDirectory() as folder:
        if "log" in spec["values"]:
            # A child's peak starts from its parent's, so this process must stay small.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                pool.submit(_write_log, Path(folder, spec["values"]["log"])).result()
        command = [PN_TRAINER, "train", runs.write_spec(Path(folder), spec), "--device", device]
        started_s = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        took_s = time.perf_counter() - started_s
        stored = any(Path(folder).rglob("manifest.json"))
    megabytes = usage.ru_maxrss // 1024
    # A shortened run may fail its gates, but must store its bundle.
    finished = status == 0 or (stored and target_s == math.inf)
    return {
        "seconds": round(took_s, 1),
        "target": target_s,
        "CPU seconds": round(usage.ru_utime + usage.ru_stime, 1),
        "MB": megabytes,
        "met": finished and took_s <= target_s and megabytes < _MOST_MEGABYTES[device],
    }


@click.command(help=__doc__)
@runs.only_option
@click.option("--device", type=click.Choice(CASES), default="cpu")
@click.option("--limits", is_flag=True)
def main(only: str, device: str, limits: bool) -> None:
    cases = {name: (spec, math.inf) for name, spec in LIMITS.items()} if limits else CASES[device]
    rows = {name: _timed(*case, device) for name, case in cases.items() if only in name}
    runs.print_rows(rows)
    if not all(row["met"] for row in rows.values()):
        raise click.ClickException("a run failed its gates, or missed its time or memory")


if __name__ == "__main__":
    main()
