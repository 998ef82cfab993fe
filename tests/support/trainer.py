"""The pn-trainer command, run in a folder of its own."""

import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

from pn_trainer import cli

PN_TRAINER = str(Path(sys.executable).with_name("pn-trainer"))
SPEC = """
name = "feed"
[auction]
slots = ["women", "men"]
bidders = 2
[values]
uniform = [0.0, 1.0]
[training]
effort = 0.2
"""


# Importing these takes longer than most commands run, so each process is forked from one that has.
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    [
        "pn_trainer.pipeline.training",
        "torch._dynamo",
        "torch.onnx",
        "onnxscript.function_libs.torch_lib.ops",
    ]
)


def _main(folder, arguments, environment, output_paths):
    os.chdir(folder)
    os.environ.update(environment)
    for stream, path in zip((sys.stdout, sys.stderr), output_paths, strict=True):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), stream.fileno())
    sys.argv = ["pn-trainer", *map(str, arguments)]
    cli.main()


def run_trainer(folder, *arguments):
    """Its exit status, standard output and standard error."""
    with tempfile.TemporaryDirectory() as scratch:
        paths = Path(scratch, "out"), Path(scratch, "error")
        process = _FORKS.Process(target=_main, args=(folder, arguments, {**os.environ}, paths))
        process.start()
        process.join()
        return process.exitcode, *(path.read_text() for path in paths)


def pn_trainer(folder, *arguments, fails=False):
    """Its output, both streams together."""
    status, out, error = run_trainer(folder, *arguments)
    assert bool(status) == fails, out + error
    assert "Traceback" not in error
    return out if "--json" in arguments else out + error
