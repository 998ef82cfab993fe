"""pn-trainer. Each command imports what it needs as it runs, so that --help is quick."""

import click

from pn_common import commands
from pn_trainer.commands.inspect import inspect
from pn_trainer.commands.replay import replay
from pn_trainer.commands.research import reproduce, sweep
from pn_trainer.commands.review import evaluate, report
from pn_trainer.commands.rollout import canary, list_versions, promote, rollback, shadow
from pn_trainer.commands.train import retrain, train


@click.group(
    commands=[
        inspect,
        train,
        retrain,
        evaluate,
        report,
        list_versions,
        promote,
        rollback,
        canary,
        shadow,
        replay,
        reproduce,
        sweep,
    ],
    context_settings=commands.HELP,
)
@click.version_option(package_name="preferencenet")
def cli() -> None:
    """Train, audit and roll out auction mechanisms.

    \b
    Example:
      pn-trainer inspect examples/bid-log.csv --spec jobs.toml
      pn-trainer train jobs.toml
    """


def main() -> None:
    commands.run(cli, extra="trainer")
