"""Times importing labels and asking for questions, through a real server and the real command.

    python -m benchmarks.label_store [--bidders 5 --slots 10] [--labels postgresql://...]

Every label answers one of the bundle's own questions, which is the hardest case for
NextQuestions: each question has hundreds of answers to count, and none is fresh.
"""

import csv
import random
import statistics
import subprocess
import tempfile
import uuid
from functools import partial
from pathlib import Path

import click

from benchmarks.features.timing import timed
from pn_client import Client, label_for
from pn_core.bundles.models import Models
from pn_core.labels.training import stored_labels
from tests.support.bundles import make_bundle
from tests.support.labelling import PN_CLIENT
from tests.support.server import running_server

ANSWERS_EACH = 50


def write_file(path, questions, count, first_labeller, *, with_question_ids):
    shape = questions[0].a
    shares = [f"a_{row + 1}_{slot}" for row in range(shape.bidders) for slot in shape.slots]
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["labeller", "question_id", *shares, "answer"])
        for labeller in range(first_labeller, first_labeller + count // ANSWERS_EACH):
            writer.writerows(
                [
                    f"p{labeller}",
                    q.id * with_question_ids,
                    *q.a.shares,
                    "fair" if max(q.a.shares) < 0.7 else "unfair",
                ]
                for q in random.sample(questions, ANSWERS_EACH)
            )


def seconds(work, *arguments, **options):
    return timed(partial(work, *arguments, **options)).clock_s


def report_calls(what, times_s):
    median, worst = statistics.median(times_s), max(times_s)
    print(f"{what}: median {1000 * median:.1f} ms, worst of {len(times_s)} {1000 * worst:.1f} ms")


@click.command(help=__doc__)
@click.option("--bidders", default=2, show_default=True)
@click.option("--slots", default=2, show_default=True)
@click.option("--stored", default=1_000_000, show_default=True, help="Labels in all.")
@click.option("--labels", "labels_url", help="A scratch database.  [default: a new SQLite file]")
def main(bidders, slots, stored, labels_url):
    random.seed(0)
    name = f"benchmark-{uuid.uuid4().hex[:8]}"
    with tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch)
        labels_url = labels_url or f"sqlite:///{home}/labels.db"
        bundle = make_bundle(name=name, bidders=bidders, slots=[f"s{n}" for n in range(slots)])
        Models(home / "models").publish(bundle)
        with (
            running_server(home / "models", labels_url) as server,
            Client(server.address, timeout_s=60) as client,
        ):

            def command(*arguments):
                arguments = [PN_CLIENT, *arguments, "--server", server.address]
                return timed(partial(subprocess.run, arguments, check=True))

            first_s = seconds(client.next_questions, name, "first", count=30)
            print(f"NextQuestions, first call on a new bundle: {1000 * first_s:.0f} ms")
            questions = client.next_questions(name, "everything", count=5000)
            path = home / "labels.csv"
            for count, first_labeller in ((100_000, 0), (stored - 100_000, 100_000)):
                if count > 0:
                    write_file(
                        path, questions, count, first_labeller, with_question_ids=first_labeller > 0
                    )
                    print(f"Import of {count:,}: {command('import', name, path)}")

            times_s = {
                "NextQuestions, 30 for a new person": [],
                "NextQuestions, 1 for a regular": [],
            }
            new, regular = times_s.values()
            submit = times_s["SubmitLabels, 1"] = []
            for number in range(100):
                new.append(seconds(client.next_questions, name, f"new{number}", count=30))
                regular.append(seconds(client.next_questions, name, "p0", count=1))
                label = label_for(questions[number], "p0", "fair")
                submit.append(seconds(client.submit_labels, name, [label]))
            for what, times in times_s.items():
                report_calls(f"{what}, with {stored:,} stored", times)
            print(f"Export: {command('export', name, '--output', path)}")
            print(f"Delete one labeller: {command('delete', name, '--labeller', 'p1')}")
        reading = timed(partial(stored_labels, labels_url, name, bundle.auction))
        print(f"Reading them for training: {reading}")


if __name__ == "__main__":
    main()
