"""A real server with a label store, and the pn-client command run against it."""

import subprocess
import sys
import uuid
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from click.testing import CliRunner

from pn_client import Client
from pn_client.cli import command
from pn_core.bundles import rollout as rollouts
from pn_core.bundles.models import Models
from pn_core.labels.training import stored_labels
from preferencenet.v1 import labels_pb2 as pb
from tests.support.bundles import make_bundle, make_spec
from tests.support.server import eventually, running_server

PN_CLIENT = str(Path(sys.executable).with_name("pn-client"))
ROOT = Path(__file__).parents[2]
SHARED_DATA = ROOT.parent / "shared/data"


def verdict(id_="", shares=(0.1, 0.2, 0.3, 0.4), *, answer=pb.ANSWER_FAIR, names=None, **fields):
    allocation = pb.Allocation(bidders=len(shares) // 2, shares=shares, **(names or {}))
    return pb.Label(id=id_, a=allocation, answer=answer, **fields)


def publish(models, name, *, slots=("women", "men"), bidders=2, files=None, spec=None, **changes):
    """A 2x2 bundle under other names, which saves exporting graphs for each."""
    bundle = make_bundle(name=name)
    spec = make_spec(name=name, slots=slots, bidders=bidders, **(spec or {}))
    stored = spec.model_dump(mode="json")
    bundle = bundle.revised(files, spec=stored, auction=spec.auction, **changes)
    models.publish(bundle)
    return bundle


@dataclass
class Site:
    models: Models
    labels_url: str
    server: object
    client: Client

    def mechanism(self, *, promote=False, **settings):
        """The name of a new mechanism, which has no labels yet."""
        bundle = publish(self.models, f"m{uuid.uuid4().hex[:8]}", **settings)
        if promote:
            rollouts.promote(self.models, bundle.name, bundle.version)
            eventually(lambda: bundle.name in [m.name for m in self.client.list_mechanisms()])
        return bundle.name

    def serve(self, bundle):
        self.models.publish(bundle)
        rollouts.promote(self.models, bundle.name, bundle.version)
        eventually(lambda: bundle.version in [m.version for m in self.client.list_mechanisms()])

    def labels(self, name):
        return list(self.client.list_labels(name))

    def for_training(self, name):
        newest = self.models.open(name, self.models.versions(name)[-1])
        return stored_labels(self.labels_url, name, newest.grid)

    def run(self, *arguments, typed=None):
        """What pn-client prints, run in this process for speed. A user's mistake is raised."""
        arguments = [*map(str, arguments), "--server", self.server.address]
        result = CliRunner().invoke(
            command, arguments, input=typed, catch_exceptions=False, standalone_mode=False
        )
        return result.stdout

    def run_process(self, *arguments, **options):
        arguments = [PN_CLIENT, *map(str, arguments), "--server", self.server.address]
        return subprocess.run(arguments, capture_output=True, text=True, timeout=120, **options)


@contextmanager
def running_site(home, *server_options):
    models, labels_url = Models(home / "models"), f"sqlite:///{home}/labels.db"
    options = "--delivery", f"sqlite:///{home}/delivery.db", *server_options
    with (
        running_server(models.root, labels_url, *options) as server,
        Client(server.address, timeout_s=60) as client,
    ):
        yield Site(models, labels_url, server, client)
