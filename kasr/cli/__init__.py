"""The `kasr` command. Subcommands come from the registry, and import heavy modules only when they run."""

import atexit
import gc
import os
import traceback
from typing import Any

import click

from kasr import registry
from kasr.errors import Interrupted, KasrError, suggest
from kasr.io import console
from kasr.version import __version__


def _set_verbose(context: click.Context, option: click.Parameter, value: bool) -> None:
    if value:
        os.environ["KASR_VERBOSE"] = "1"


def _verbose_option() -> click.Option:
    text = "Show the libraries' own logs, and tracebacks."
    return click.Option(["--verbose"], is_flag=True, expose_value=False, callback=_set_verbose, help=text)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return registry.names("commands")

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        names = self.list_commands(ctx)
        if cmd_name not in names:
            if ctx.resilient_parsing:
                return None
            ctx.fail(f"No such command '{cmd_name}'. {suggest(cmd_name, names)}")
        try:
            command = registry.load("commands", cmd_name)
        except KasrError as error:
            return _broken(cmd_name, error)
        for each in (command, *getattr(command, "commands", {}).values()):
            if not any(parameter.name == "verbose" for parameter in each.params):
                each.params.append(_verbose_option())
        return command

    def main(self, *args: Any, **kwargs: Any) -> Any:
        atexit.register(gc.freeze)  # Collecting every module at the exit would be a tenth of a short command's time.
        with console.command():
            return super().main(*args, **kwargs)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly when the reader of a pipe has gone
        except (KasrError, OSError) as error:
            if console.verbose():
                traceback.print_exc()
            message = str(error)
            if isinstance(error, OSError) and error.filename:
                message = f"{error.filename}: {error.strerror}."
            click.echo(message if isinstance(error, Interrupted) else f"Error: {message}", err=True)
            ctx.exit(getattr(error, "exit_code", 1))


def _broken(name: str, error: KasrError) -> click.Command:
    """A command whose plugin does not import still appears in --help, and fails only when it is run."""

    def fail() -> None:
        raise error

    settings = {"ignore_unknown_options": True, "allow_extra_args": True}
    return click.Command(name, settings, fail, help="Does not load; run it to see why.")


@click.group(cls=_Commands, params=[_verbose_option()], context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="kasr")
def main() -> None:
    """Train speech recognisers and ship them, verified, to devices. Start with: kasr train demo"""
