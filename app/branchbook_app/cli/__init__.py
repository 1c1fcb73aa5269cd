"""The command line."""

import atexit
import gc
import io
import os
import sys
from collections import Counter
from importlib import import_module

import click

from branchbook_app.cli.registry import COMMANDS, SECTIONS


class _LazyCommandGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = import_module(f"{__name__}.{COMMANDS[cmd_name].module}")
        command: click.Command = getattr(module, f"{cmd_name}_command")
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        try:
            name, command, arguments = super().resolve_command(ctx, args)
        except click.NoSuchCommand as error:
            # Click would suggest only the commands that it has loaded.
            raise click.NoSuchCommand(error.command_name, possibilities=COMMANDS, ctx=ctx) from None
        if command:
            _reject_repeated_options(command.context_class(command, ctx, name), arguments)
        return name, command, arguments

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for title, section in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), spec.summary) for name, spec in section.items()])

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        is_command_missing = not args or (args[0].startswith("-") and args[0] not in ("-h", "--help", "--version"))
        return super().parse_args(ctx, ["serve", *args] if is_command_missing else args)


def _reject_repeated_options(context: click.Context, arguments: list[str]) -> None:
    """Click would keep the last value of a repeated single-valued option, and silently drop the others."""
    _, _, parameters = context.command.make_parser(context).parse_args(list(arguments))
    for parameter, count in Counter(parameters).items():
        if count > 1 and isinstance(parameter, click.Option) and not (parameter.multiple or parameter.is_flag):
            name = max(parameter.opts, key=len)
            message = f"{name} takes one value, but was given {count} times. Give it once, or run the command for each."
            raise click.BadOptionUsage(name, message, context)


@click.group(cls=_LazyCommandGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="branchbook")
def branchbook() -> None:
    """Ask several models at once, and compare their answers, latency, tokens and cost.

    With no command, opens the app. Exit status: 0 all done, 1 some reply or item failed,
    2 bad usage, settings or input.
    """


def _configure_streams() -> None:
    if sys.stdin is None:
        sys.stdin = open(os.devnull, encoding="utf-8")  # noqa: PTH123, SIM115 (it lasts as long as the process)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # On Windows a redirected stream uses the legacy code page, which cannot encode most model output.
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace")


def main() -> None:
    # Imports make many objects and no garbage, and a full collection stalls every stream that is being timed.
    gc.set_threshold(50_000, 5, 5)
    # The garbage collection at exit would take longer than most commands.
    atexit.register(gc.freeze)
    _configure_streams()
    # httpx loads its own command line, and Rich and Pygments with it, unless that import fails.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]

    from branchbook import BranchbookError
    from branchbook_app.cli.output import report_error

    try:
        sys.exit(branchbook.main(prog_name="branchbook", standalone_mode=False))
    except click.Abort:
        sys.exit(130)
    except click.ClickException as error:
        command = error.ctx.command_path if isinstance(error, click.UsageError) and error.ctx else "branchbook"
        report_error(f"{error.format_message()} See `{command} --help`.")
    except BranchbookError as error:
        report_error(str(error))
    sys.exit(2)
