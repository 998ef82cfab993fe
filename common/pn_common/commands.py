"""Command-line plumbing shared by pn-trainer, pn-server and pn-client."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from pn_common.errors import PreferenceNetError

HELP = {"help_option_names": ["-h", "--help"]}
"""The context settings of each program."""
_Command = TypeVar("_Command", bound=Callable[..., Any])


def option(flag: str, *names: str, **settings: Any) -> Callable[[_Command], _Command]:
    """A click option that also reads `PN_<OPTION>`."""
    envvar = "PN_" + flag.lstrip("-").replace("-", "_").upper()
    return click.option(
        flag, *names, envvar=envvar, show_envvar=True, show_default=True, **settings
    )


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
