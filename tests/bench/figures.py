"""The result type that every benchmark's `measure()` yields."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Measurement:
    work: str
    value: float
    unit: str
    # The upper bound that it should meet, if any.
    target: float | None = None
    # The same work done by others in the same run, by name. Less is better.
    peers: dict[str, float] = field(default_factory=dict)
    remark: str = ""

    def __str__(self):
        peers = [f"{name} {_format_number(value)} ({value / self.value:.2f}×)" for name, value in self.peers.items()]
        verdict = "" if self.target is None else "met" if self.value <= self.target else "MISSED"
        target = verdict and f"target {_format_number(self.target)}: {verdict}"
        return "; ".join(
            filter(None, (f"{self.work}: {_format_number(self.value)} {self.unit}", target, *peers, self.remark))
        )


def report(figures):
    for figure in figures:
        print(figure, flush=True)


def _format_number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
