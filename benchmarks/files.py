"""Time and peak memory of `pn-trainer train` on long bid logs, start-up and audit included.

python -m benchmarks.files [--only NAME] [--scale 0.1] [--folder DIR]
"""

import multiprocessing
import os
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import click
import numpy as np
import polars as pl
import tomlkit

from benchmarks.training import runs
from tests.support.trainer import PN_TRAINER

_MOST_MEGABYTES = 2000
_BIDDERS, _PART_ROWS = 5000, 1_000_000
_AUCTIONS = {
    "slots": {"slots": ["top", "side"]},
    "ranked": {
        "positions": {"top": 1.0, "second": 0.7, "third": 0.5},
        "attributes": ["category", "size"],
        "context": ["page"],
        "segments": ["women", "men"],
    },
}


@dataclass(frozen=True)
class Case:
    rows: int
    suffix: str
    most_s: float | None = None
    crowd: int = 0
    """The bidders of one added auction."""


CASES = {
    "1M rows": Case(10**6, "csv", 120),
    "1M rows and an auction of 4,096": Case(10**6, "csv", 120, crowd=4096),
    "10M rows": Case(10**7, "csv", 120),
    "100M rows, Parquet": Case(10**8, "parquet"),
}


def _part(kind: str, auction: np.ndarray, rng: np.random.Generator) -> pl.DataFrame:
    """`auction` has each bidder's auction, in order. With slots, each bidder has two rows."""
    # Consecutive rows get consecutive ids, so that no auction has a bidder twice.
    bidder = (np.arange(len(auction)) + rng.integers(_BIDDERS)) % _BIDDERS
    table = pl.DataFrame({"auction": auction, "ad": bidder})
    if kind == "slots":
        table = table.join(pl.DataFrame({"slot": ["top", "side"]}), how="cross")
    else:
        table = table.with_columns(
            quality=rng.lognormal(-3.5, 0.4, len(table)).round(5),
            segment=pl.when(pl.col("auction") % 2 == 0)
            .then(pl.lit("women"))
            .otherwise(pl.lit("men")),
            page=pl.format("page{}", pl.col("auction") % 3),
            category=pl.format("c{}", pl.col("ad") % 6),
            size=pl.format("s{}", pl.col("ad") % 5 // 4),
        )
    return table.with_columns(
        bidder=pl.format("ad{}", "ad"),
        bid=rng.lognormal(0, 0.6, len(table)).round(4),
        floor=(pl.col("auction") % 3 + 1) / 10,
    ).drop("ad")


def _write_log(path: Path, kind: str, rows: int, crowd: int) -> None:
    rng = np.random.default_rng(0)
    each, rows_a_bidder = (5, 2) if kind == "slots" else (16, 1)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        for start in range(0, rows, _PART_ROWS):
            bidders = min(_PART_ROWS, rows - start) // rows_a_bidder
            auction = start + np.sort(rng.integers(bidders // each, size=bidders))
            _part(kind, auction, rng).write_parquet(f"{folder}/{start:012}.parquet")
        if crowd:
            _part(kind, np.full(crowd, rows), rng).write_parquet(f"{folder}/crowd.parquet")
        whole = pl.scan_parquet(folder)
        whole.sink_csv(path) if path.suffix == ".csv" else whole.sink_parquet(path)


def _train(kind: str, case: Case, scale: float, folder: Path) -> runs.Row:
    rows = int(case.rows * scale)
    log = folder / f"{kind}-{rows}-{case.crowd}.{case.suffix}"
    if not log.exists():
        # In another process, because a child's peak memory starts from its parent's.
        context = multiprocessing.get_context("spawn")
        writer = context.Process(target=_write_log, args=(log, kind, rows, case.crowd))
        writer.start()
        writer.join()
    spec = {"name": runs.NAME, "auction": _AUCTIONS[kind], "values": {"log": str(log)}}
    with tempfile.TemporaryDirectory() as home:
        Path(home, "spec.toml").write_text(tomlkit.dumps(spec))
        started_s = time.perf_counter()
        command = [PN_TRAINER, "train", "spec.toml", "--device", "cpu"]
        process = subprocess.Popen(command, cwd=home, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        took_s = time.perf_counter() - started_s
    megabytes = usage.ru_maxrss // 1024
    return {
        "seconds": round(took_s),
        "CPU seconds": round(usage.ru_utime + usage.ru_stime),
        "target s": case.most_s or "",
        "MB": megabytes,
        "target MB": _MOST_MEGABYTES,
        "met": status == 0 and took_s <= (case.most_s or took_s) and megabytes <= _MOST_MEGABYTES,
    }


@click.command(help=__doc__)
@runs.only_option
@click.option("--scale", default=1.0, help="Multiplies the rows of each log.")
@click.option("--folder", type=Path, help="Keep the logs (3 GB) here, for the next run.")
def main(only: str, scale: float, folder: Path | None) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        (home := (folder or Path(scratch)).resolve()).mkdir(parents=True, exist_ok=True)
        rows = {
            title: _train(kind, case, scale, home)
            for name, case in CASES.items()
            for kind in _AUCTIONS
            if only in (title := f"{kind}, {name}")
        }
    runs.print_rows(rows)
    if not all(row["met"] for row in rows.values()):
        raise click.ClickException("a run failed its gates, or missed its time or memory")


if __name__ == "__main__":
    main()
