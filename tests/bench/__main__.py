"""Every benchmark, beside its peers: `python -m tests.bench [NAME ...]`, from the root of the checkout."""

import os
import platform
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import click
import psutil
from pydantic import TypeAdapter

from tests.bench.figures import Measurement, _format_number
from tests.bench.peers.environments import get_versions

NAMES = sorted(p.stem for p in Path(__file__).parent.glob("*.py") if re.search(r"(?m)^def measure\(", p.read_text()))
# Its peer is several gigabytes to install.
LARGE = {"open_webui"}
OUR_LIBRARIES = ("branchbook", "streamlit", "duckdb", "httpx", "pydantic")
HEADING = "| Work | Branchbook | Target | Beside it (times Branchbook's figure) |\n|---|--:|---|---|"
# Whatever else a benchmark prints goes to standard error.
CHILD = """
import contextlib, dataclasses, importlib, json, sys
with contextlib.redirect_stdout(sys.stderr):
    for figure in importlib.import_module(sys.argv[1]).measure():
        print(json.dumps(dataclasses.asdict(figure)), file=sys.__stdout__, flush=True)
"""


def run_benchmark(name):
    """In a process of its own, so that no benchmark warms a cache or fills memory for the next."""
    with subprocess.Popen([sys.executable, "-c", CHILD, f"tests.bench.{name}"], stdout=subprocess.PIPE) as child:
        yield from map(TypeAdapter(Measurement).validate_json, child.stdout)
    if child.returncode:
        raise ChildProcessError(name)


def format_row(figure):
    work = f"{figure.work} ({figure.remark})" if figure.remark else figure.work
    verdict = "" if figure.target is None else "met" if figure.value <= figure.target else "**missed**"
    target = verdict and f"{_format_number(figure.target)}, {verdict}"
    peers = "; ".join(
        f"{name} {_format_number(value)} ({value / figure.value:.2f}×)" for name, value in figure.peers.items()
    )
    return f"| {work} | {_format_number(figure.value)} {figure.unit} | {target} | {peers} |"


def describe_machine():
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    processor = f"{named[1] if named else platform.machine()}, {os.cpu_count()} cores"
    memory = f"{psutil.virtual_memory().total / 2**30:.0f} GiB"
    return f"{processor}, {memory}, {platform.system()}, Python {platform.python_version()}"


def format_versions(packages):
    return ", ".join(f"{name} {number}" for name, number in packages.items()) or "none installed"


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(NAMES))
@click.option("--all", "everything", is_flag=True, help="Open WebUI too, which takes gigabytes to install.")
@click.option("--markdown", is_flag=True, help="Print a table for the docs.")
def main(names, everything, markdown):
    """Run the benchmarks that are named, or the usual ones. The exit status is 1 if one could not finish."""
    load, failed = psutil.getloadavg()[0], []
    if markdown:
        click.echo(HEADING)
    for name in names or [name for name in NAMES if everything or name not in LARGE]:
        click.secho(name, bold=True, err=True)
        try:
            for figure in run_benchmark(name):
                click.echo(format_row(figure) if markdown else f"  {figure}")
        except ChildProcessError:
            failed.append(name)
    click.echo(f"\nMachine: {describe_machine()}, load {load:.1f} at the start.")
    click.echo(f"Versions: {format_versions({name: version(name) for name in OUR_LIBRARIES})}.")
    click.echo(f"Peers: {format_versions(get_versions())}.")
    if failed:
        raise click.ClickException(f"Could not finish: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
