"""Waiting for a background job, with a progress bar on standard error."""

from concurrent.futures import wait
from typing import Any

import click

from branchbook.core.system.jobs import Job
from branchbook_app.cli.interrupts import InterruptState, handle_interrupts
from branchbook_app.cli.output import create_console, sanitize_text

_REDRAW_SECONDS = 0.1


def wait_for_job[T](job: Job[T]) -> T:
    """Wait for `job`'s result. Ctrl-C cancels it, a second press stops its calls in flight, and a third exits."""
    from rich import progress

    console = create_console(stderr=True)
    label_column = progress.TextColumn("{task.description}", markup=False)
    columns = label_column, progress.BarColumn(), progress.TaskProgressColumn(), progress.TimeRemainingColumn()
    bar = progress.Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    with handle_interrupts(handled_press_count=2) as interrupt_state, bar:
        interrupt_state.should_raise = False
        task = bar.add_task(sanitize_text(job.title), total=None)
        while not wait([job.outcome], _REDRAW_SECONDS).done:
            if interrupt_state.press_count > 1:
                job.stop()
            elif interrupt_state.press_count:
                job.cancel_with_notice()
            elif job.paused:
                bar.stop()
                _confirm_overrun(job, interrupt_state)
                bar.start()
            label = sanitize_text(f"{job.title} {job.note}".strip())
            bar.update(task, description=label, total=job.total or None, completed=job.done)
    return job.wait()


def _confirm_overrun(job: Job[Any], interrupt_state: InterruptState) -> None:
    interrupt_state.should_raise = True
    try:
        click.confirm(f"Paused. {job.overrun} Continue?", abort=True, err=True)
    except click.Abort:
        # Declining counts as the first press, so that the next one stops the calls in flight.
        interrupt_state.press_count = 1
    else:
        job.resume()
    finally:
        interrupt_state.should_raise = False
