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
CASES = {
    "truthful 2x2": (runs.spec_of(2, 2), 30),
    "truthful 2x2, TVF": (runs.spec_of(2, 2, **_TVF), 30),
    "truthful 5x10": (runs.spec_of(5, 10), 120),
    "truthful 5x10, TVF": (runs.spec_of(5, 10, **_TVF), 120),
    "regretnet 2x2, TVF": (runs.spec_of(2, 2, family="regretnet", **_TVF), 120),
}


def _timed(spec: runs.Row, target_s: float) -> runs.Row:
    with tempfile.TemporaryDirectory() as folder:
        command = [PN_TRAINER, "train", runs.write_spec(Path(folder), spec)]
        started_s = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        took_s = time.perf_counter() - started_s
    megabytes = usage.ru_maxrss // 1024
    met = status == 0 and took_s <= target_s and megabytes < 2000
    return {"seconds": round(took_s, 1), "target": target_s, "MB": megabytes, "met": met}


@click.command(help=__doc__)
@runs.only_option
def main(only: str) -> None:
    runs.print_rows({name: _timed(*case) for name, case in CASES.items() if only in name})


if __name__ == "__main__":
    main()
