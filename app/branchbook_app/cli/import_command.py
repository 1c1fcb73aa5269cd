"""`branchbook import`."""

from dataclasses import asdict
from pathlib import Path

import click

from branchbook import Workspace
from branchbook.core.formatting import UNKNOWN, truncate_line
from branchbook.formats.importers.report import ImportContents, ImportReport, SkippedEntry
from branchbook.formats.importers.service import SAMPLE_PATH
from branchbook_app.cli.job_progress import wait_for_job
from branchbook_app.cli.output import json_option, print_json, print_message, print_table
from branchbook_app.components.advice import add_command_advice


@click.command("import")
@click.argument("files", nargs=-1, type=click.Path(path_type=Path))
@click.option("--list", "only_list", is_flag=True, help="List the conversations, and import nothing.")
@click.option("--pick", multiple=True, metavar="ID", help="Only this conversation. May be repeated.")
@click.option("--match", "words", default="", metavar="WORDS", help="Only those with all these words in them.")
@click.option("--revive", is_flag=True, help="Also bring back conversations that you deleted or erased.")
@click.option("--encoding", metavar="NAME", help="The files' encoding, such as cp1252, in place of the detected one.")
@click.option("--sample", is_flag=True, help="Add the sample notebook, in place of FILES.")
@json_option
def import_command(
    files: tuple[Path, ...],
    only_list: bool,
    pick: tuple[str, ...],
    words: str,
    revive: bool,
    encoding: str | None,
    sample: bool,
    as_json: bool,
) -> int:
    """Bring in conversations from FILES: exports, zips or folders, or Branchbook's own files.

    Importing again adds only what is new. Exit status 1 means that something was skipped as broken.
    """
    if bool(files) == sample:
        raise click.UsageError("Name the files to import, or pass --sample alone.")
    if sample:
        files, revive = (SAMPLE_PATH,), not only_list
    if only_list and (pick or revive):
        raise click.UsageError("--list imports nothing, so it takes neither --pick nor --revive.")
    with Workspace() as workspace:
        if only_list:
            scan_job = workspace.imports.look(files, words=words, encoding=encoding)
            _print_contents(contents := wait_for_job(scan_job), as_json)
            return _get_exit_status(contents.skipped, scan_job.cancelled.is_set())
        selected_ids = [id_ for argument in pick for id_ in argument.split(",") if id_.strip()]
        report = wait_for_job(
            workspace.imports.start(files, pick=selected_ids, words=words, revive=revive, encoding=encoding)
        )
    _print_report(report, as_json)
    return _get_exit_status(report.skipped, report.cancelled)


def _get_exit_status(skipped: list[SkippedEntry], cancelled: bool) -> int:
    return 130 if cancelled else int(any(item.broken for item in skipped))


def _print_contents(contents: ImportContents, as_json: bool) -> None:
    if as_json:
        conversations = [
            asdict(item) | {"updated": item.updated and item.updated.isoformat()} for item in contents.entries
        ]
        skipped = list(map(asdict, contents.skipped))
        print_json({"conversations": conversations, "skipped": skipped, "notices": contents.notices})
        return
    rows = [
        (
            *(item.id, f"{item.updated.astimezone():%Y-%m-%d}" if item.updated else UNKNOWN, item.source),
            *(f"{item.prompts:,}", item.presence, truncate_line(item.title, 80)),
        )
        for item in contents.entries
    ]
    print_table(("id", "last used", "format", ">prompts", "state", "title"), rows)
    _print_warnings(contents)


def _print_report(report: ImportReport, as_json: bool) -> None:
    if as_json:
        print_json(asdict(report))
        return
    for item in report.imported:
        print_message(f"{item.notebook}  {item.title}")
    _print_warnings(report)
    print_message(report.summary, bold=True)
    if any(item.presence != "here" for item in report.unchanged):
        print_message("--revive brings back those that you deleted.", dim=True)


def _print_warnings(result: ImportContents | ImportReport) -> None:
    for warning in (*(f"Skipped: {add_command_advice(item.reason)}" for item in result.skipped), *result.notices):
        print_message(warning, err=True, fg="yellow")
