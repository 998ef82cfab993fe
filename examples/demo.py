"""Train a mechanism of each family, serve both, and run the same bids on each over gRPC."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

EXAMPLES = Path(__file__).parent
MECHANISMS = {
    "feed": "truthful: bidding its values is provably best for each bidder",
    "feed-regretnet": "regretnet: a little more revenue, and a little regret",
}


def command(name: str, *arguments: object) -> list[str]:
    return [str(Path(sys.executable).with_name(name)), *map(str, arguments)]


def heading(text: str) -> None:
    print(f"\n== {text}\n", flush=True)


@contextmanager
def server(*options: object) -> Iterator[str]:
    """Run pn-server on a free port, and give its address."""
    start = command("pn-server", *options, "--listen", "127.0.0.1:0")
    with subprocess.Popen(start, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr
        try:
            seen = []
            for line in process.stderr:
                seen.append(line)
                if '"event": "listening"' in line:
                    yield json.loads(line)["address"]
                    return
            raise SystemExit("The server did not start:\n" + "".join(seen))
        finally:
            process.terminate()
            process.communicate()


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="pn-demo-") as folder:
        stores = ["--models", Path(folder, "models"), "--labels", f"sqlite:///{folder}/labels.db"]
        for name in MECHANISMS:
            heading(f"Training examples/{name}.toml")
            train = command("pn-trainer", "train", EXAMPLES / f"{name}.toml", *stores)
            subprocess.run(train, check=True)
        with server(*stores) as address:
            for name, family in MECHANISMS.items():
                heading(f"An auction on {name} ({family})")
                auction = command("pn-client", "auction", name, EXAMPLES / "bids.json")
                subprocess.run([*auction, "--seed", "7", "--server", address], check=True)


if __name__ == "__main__":
    try:
        main()
    except subprocess.CalledProcessError as error:
        raise SystemExit(error.returncode) from None
