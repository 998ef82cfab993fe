"""The pn-trainer command, run in a folder of its own."""

import subprocess
import sys
from pathlib import Path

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


def pn_trainer(folder, *arguments, fails=False):
    """Its output, both streams together."""
    done = subprocess.run([PN_TRAINER, *arguments], cwd=folder, capture_output=True, text=True)
    assert bool(done.returncode) == fails, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done.stdout if "--json" in arguments else done.stdout + done.stderr
