"""The `tomo-scmd` command. The subcommand NAME is the function `run_NAME` in the module NAME.

To keep `--help` fast, only the requested subcommand is imported, and it imports the numerical
packages only when it runs.
"""

import atexit
import gc
import importlib
import io
import logging
import sys
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from tomo_scmd.cli.escaping import EscapingFormatter
from tomo_scmd.errors import TomoError
from tomo_scmd.version import VERSION

_COMMAND_HELP = {
    "reconstruct": "Reconstruct scans. Only --output is required, and an interrupted run resumes.",
    "watch": "Reconstruct each scan in a directory once it is complete.",
    "simulate": "Simulate a scan from exact line integrals. The file includes the true image.",
    "compare": "Compare methods over noise levels and seeds: a table, curves and images.",
    "info": "Describe a scan or a result or, with no file, this machine's capabilities.",
    "demo": "Reconstruct a simulated scan, and plot the true image, FBP and SCMD.",
    "app": "Start the web app, which accepts only local connections.",
}


class _LazyCommands(Mapping[str, Any]):
    """The subcommands by name. Each is imported and built on lookup."""

    def __getitem__(self, name: str) -> Any:
        command_app = typer.Typer(add_completion=False)
        register = command_app.command(name, help=_COMMAND_HELP[name])
        register(getattr(importlib.import_module(f"tomo_scmd.cli.{name}"), f"run_{name}"))
        return typer.main.get_command(command_app)

    def __iter__(self) -> Iterator[str]:
        return iter(_COMMAND_HELP)

    def __len__(self) -> int:
        return len(_COMMAND_HELP)


class _LazyGroup(TyperGroup):
    def __init__(self, **options: Any) -> None:
        options["commands"] = _LazyCommands()
        super().__init__(**options)

    def format_help(self, ctx: Any, formatter: Any) -> None:
        self.commands = {
            name: TyperCommand(name, help=text) for name, text in _COMMAND_HELP.items()
        }
        super().format_help(ctx, formatter)


app = typer.Typer(
    cls=_LazyGroup, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False
)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"tomo-scmd {VERSION}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    """Model-based tomographic reconstruction in seconds, with nothing to tune."""


def main() -> None:
    # On Windows, redirected output uses a code page that lacks characters such as δ and λ.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    if logging.lastResort:  # The handler that prints every log record of the CLI.
        logging.lastResort.setFormatter(EscapingFormatter())
    # Skips the final garbage collection of the libraries' objects, which takes half a second.
    atexit.register(gc.freeze)
    try:
        app(prog_name="tomo-scmd")
    except TomoError as error:
        from tomo_scmd.cli.console import print_error

        print_error(error)
        sys.exit(1)
