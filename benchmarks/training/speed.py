"""Wall time and peak memory of `pn-trainer train`, start-up, export and audit included.

python -m benchmarks.training.speed
"""

import os
import subprocess
import tempfile
import time
from pathlib import Path

import click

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
        "regretnet 2x2, TVF": (runs.spec_of(2, 2, **_REGRETNET), 60),
        "regretnet 4x4, TVF": (runs.spec_of(4, 4, **_REGRETNET), 240),
        "regretnet 5x10, TVF": (runs.spec_of(5, 10, **_REGRETNET), 720),
    },
    "cuda": {
        "regretnet 2x2, TVF": (runs.spec_of(2, 2, **_REGRETNET), 20),
        "regretnet 5x10, TVF": (runs.spec_of(5, 10, **_REGRETNET), 60),
    },
}
"""With the most seconds for each: on two cores, and on an H100."""
_MOST_MEGABYTES = {"cpu": 2000, "cuda": 4000}


def _timed(spec: runs.Row, target_s: float, device: str) -> runs.Row:
    with tempfile.TemporaryDirectory() as folder:
        command = [PN_TRAINER, "train", runs.write_spec(Path(folder), spec), "--device", device]
        started_s = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        took_s = time.perf_counter() - started_s
    megabytes = usage.ru_maxrss // 1024
    met = status == 0 and took_s <= target_s and megabytes < _MOST_MEGABYTES[device]
    return {"seconds": round(took_s, 1), "target": target_s, "MB": megabytes, "met": met}


@click.command(help=__doc__)
@runs.only_option
@click.option("--device", type=click.Choice(CASES), default="cpu")
def main(only: str, device: str) -> None:
    rows = {name: _timed(*case, device) for name, case in CASES[device].items() if only in name}
    runs.print_rows(rows)
    if not all(row["met"] for row in rows.values()):
        raise click.ClickException("a run failed its gates, or missed its time or memory")


if __name__ == "__main__":
    main()
