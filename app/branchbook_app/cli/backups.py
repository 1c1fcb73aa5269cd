"""`branchbook backup` and `restore`."""

import click

from branchbook import Workspace
from branchbook_app.cli.output import json_option, print_json, print_message


@click.command("backup")
@click.argument("file")
@json_option
def backup_command(file: str, as_json: bool) -> None:
    """Save every notebook, the ledger and the settings as FILE, a zip. Keys are left out."""
    with Workspace() as workspace:
        backup_path = workspace.backups.save(file)
    if as_json:
        print_json({"file": str(backup_path), "bytes": backup_path.stat().st_size})
    else:
        print_message(f"Saved {backup_path} ({backup_path.stat().st_size / 1e6:,.1f} MB).")


@click.command("restore")
@click.argument("file")
@click.option("--replace", is_flag=True, help="Go ahead although there are notebooks here. They are moved aside.")
@json_option
def restore_command(file: str, replace: bool, as_json: bool) -> None:
    """Go back to the notebooks, the ledger and the settings of a backup. Later spending still counts against limits."""
    with Workspace() as workspace:
        result = workspace.backups.restore(file, replace=replace)
    if as_json:
        print_json({"notebooks": result.notebooks, "previous": str(result.previous), "kept_limits": result.kept_limits})
    else:
        print_message(str(result))
