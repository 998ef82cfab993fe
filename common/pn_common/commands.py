"""Command-line plumbing shared by pn-trainer, pn-server and pn-client."""

import functools
from collections.abc import Callable
from typing import Any, cast

import click

from pn_common.errors import PreferenceNetError

HELP = {"help_option_names": ["-h", "--help"]}
"""The context settings of each program."""


def option[F: Callable[..., Any]](flag: str, *names: str, **settings: Any) -> Callable[[F], F]:
    """A click option that also reads `PN_<OPTION>`."""
    envvar = "PN_" + flag.lstrip("-").replace("-", "_").upper()
    return click.option(
        flag, *names, envvar=envvar, show_envvar=True, show_default=True, **settings
    )


def column_options[F: Callable[..., Any]](example: str, *, money: bool = False) -> Callable[[F], F]:
    """The options of every command that reads a table. They arrive as one `choices`."""

    def add(command: F) -> F:
        @functools.wraps(command)
        def chosen(*given: Any, column: Any, ignore: Any, unit: Any = None, **rest: Any) -> Any:
            from pn_common.columns import Choices

            return command(*given, choices=Choices.of_options(column, ignore, unit), **rest)

        if money:
            units = click.Choice(["units", "cents", "micros"], case_sensitive=False)
            hint = "Of the amounts in a table, where their header states none.  [default: units]"
            option("--unit", type=units, help=hint)(chosen)
        hint = "A column to set aside. May be repeated."
        option("--ignore", multiple=True, metavar="COLUMN", help=hint)(chosen)
        hint = f"The header, or position from 1, of a column, as in {example}. May be repeated."
        option("--column", multiple=True, metavar="ROLE=COLUMN", help=hint)(chosen)
        return cast(F, chosen)

    return add


def run(command: click.Command, *, extra: str | None = None) -> None:
    """Run a command, printing a user's mistake or a missing `extra` as one line."""
    try:
        command()
    except ModuleNotFoundError as error:
        if extra is None:
            raise
        raise SystemExit(
            f"Error: {error.name} is not installed. This command needs the [{extra}] extra: "
            f'in a checkout, run pip install ".[{extra}]"'
        ) from None
    except PreferenceNetError as error:
        raise SystemExit(f"Error: {error}") from None
    except OSError as error:
        if error.filename is None:
            raise SystemExit(f"Error: {error.strerror or error}") from None
        raise SystemExit(
            f"Error: cannot use {error.filename}: {error.strerror}. Check that path and its folder"
        ) from None
