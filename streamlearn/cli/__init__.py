"""The command line. A command imports what is heavy when it runs, so that `--help` is quick."""

import sys
from importlib.metadata import version
from typing import Annotated

import typer

from streamlearn.cli.file_commands import demo, evaluate, inspect, produce
from streamlearn.cli.kafka_commands import check, export, replay, reshard, restore, run, serve, status
from streamlearn.errors import StreamlearnError
from streamlearn.observe.logs import printable, set_up_logging

app = typer.Typer(
    help="Online learning on Kafka streams: one prediction per event, and nothing to tune.",
    no_args_is_help=True,
    add_completion=False,
    # Typer's own tracebacks can show local variables, and those hold passwords.
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _command in (demo, evaluate, check, run, serve, status, replay, produce, inspect, export, restore, reshard):
    app.command()(_command)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"streamlearn {version('streamlearn')}")
        raise typer.Exit


@app.callback()
def _options(
    _version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit."),
    ] = False,
) -> None:
    set_up_logging()


def main() -> None:
    try:
        app(prog_name="streamlearn")
    except StreamlearnError as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        sys.exit(error.exit_status)
