"""The theme and layout that all charts share. Figures are plain dicts, since plotly's classes are slow to import."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from functools import cache
from html import escape
from importlib.util import find_spec
from os.path import commonprefix
from pathlib import Path
from string import ascii_letters, digits

from branchbook.core.base_model import Json

FONT = 'system-ui, -apple-system, "Segoe UI", Roboto, sans-serif'
TRANSPARENT = "rgba(0,0,0,0)"


@dataclass(frozen=True)
class ChartTheme:
    background: str
    text: str
    muted: str
    grid: str


def get_theme(*, dark: bool) -> ChartTheme:
    if dark:
        return ChartTheme(background="#15171c", text="#e4e6eb", muted="#9aa1ad", grid="#2a2e37")
    return ChartTheme(background="#ffffff", text="#1f2430", muted="#646c7a", grid="#e8eaee")


def escape_plotly_text(text: str) -> str:
    """Escape `text`, since plotly interprets some HTML and `%{…}` templates."""
    return escape(text, quote=False).replace("%", "&#37;").replace("$", "&#36;")


def to_rgba(colour: str, opacity: float) -> str:
    red, green, blue = bytes.fromhex(colour.removeprefix("#"))
    return f"rgba({red},{green},{blue},{opacity})"


def build_bar_marker(colours: list[str], opacity: float, pattern: str) -> Json:
    """Colour identifies the model, so the segments of a bar differ by `opacity` and `pattern`."""
    fills = [to_rgba(colour, opacity) for colour in colours]
    marker: Json = {"color": fills, "line": {"color": colours, "width": 0.6}}
    if pattern:
        stripes = {"shape": pattern, "size": 5, "solidity": 0.35, "fgopacity": 1}
        marker["pattern"] = stripes | {"fgcolor": colours, "bgcolor": fills}
    return marker


def build_model_labels(models: Sequence[str], max_length: int) -> list[str]:
    """Return unique labels of about `max_length` for `models`. The connection appears only to disambiguate."""
    ids = {model: model.partition("/")[2] or model for model in models}
    id_counts = Counter(ids.values())
    full_names = [ids[model] if id_counts[ids[model]] == 1 else model for model in models]
    names = [_shorten_distinctly(name, full_names, max_length) for name in full_names]
    totals, seen = Counter(names), Counter[str]()
    labels = []
    for name in names:
        seen[name] += 1
        labels.append(f"{name} ({seen[name]})" if totals[name] > 1 else name)
    return labels


def _shorten_distinctly(name: str, names: Sequence[str], max_length: int) -> str:
    """Truncate `name`. If that would collide with another of `names`, remove their common prefix instead."""
    short = truncate_middle(name, max_length)
    colliding_names = list({other for other in names if truncate_middle(other, max_length) == short})
    if len(colliding_names) == 1:
        return short
    # Whole words only, so that 135m and 1b keep their 1.
    common_prefix = commonprefix(colliding_names).rstrip(ascii_letters + digits + ".")  # noqa: RUF071 (these are not paths)
    return truncate_middle("…" + name.removeprefix(common_prefix), max_length) if common_prefix else short


def truncate_middle(name: str, max_length: int) -> str:
    """Truncate `name` in the middle, since model names differ at both ends: in family, and in size or date."""
    name = " ".join(name.split())
    half = (max_length - 1) // 2
    return name if len(name) <= max_length else f"{name[:half]}…{name[-half:]}"


def build_axis(theme: ChartTheme, title: str) -> Json:
    return {
        "title": {"text": title, "font": {"size": 11}, "standoff": 6},
        "gridcolor": theme.grid,
        "zerolinecolor": theme.grid,
        "fixedrange": True,
        "tickangle": 0,
        "nticks": 5,
    }


@cache
def _list_theme_colours() -> Json:
    """Each theme's colours in one order, as hex and as an rgba() prefix. The page swaps them with its theme."""
    themes = {"light": astuple(get_theme(dark=False)), "dark": astuple(get_theme(dark=True))}
    return {
        name: [*colours, *(to_rgba(colour, 0).removesuffix("0)") for colour in colours)]
        for name, colours in themes.items()
    }


def build_layout(theme: ChartTheme, title: str, height: int) -> Json:
    return {
        "height": height,
        "meta": _list_theme_colours(),
        "title": {
            "text": title,
            "font": {"size": 13, "weight": 600, "color": theme.text},
            "pad": {"l": 8, "t": 6},
            "x": 0,
            "xanchor": "left",
            "y": 1,
            "yanchor": "top",
        },
        "font": {"family": FONT, "size": 11, "color": theme.muted},
        "paper_bgcolor": TRANSPARENT,
        "plot_bgcolor": TRANSPARENT,
        "dragmode": False,
        "hovermode": "closest",
        "hoverlabel": {
            "bgcolor": theme.background,
            "bordercolor": theme.muted,
            "align": "left",
            "font": {"family": FONT, "size": 12, "color": theme.text},
        },
    }


def find_plotly_script() -> Path:
    """Return the path of plotly's browser bundle, without importing plotly, which is slow."""
    spec = find_spec("plotly")
    assert spec and spec.origin
    return Path(spec.origin).parent / "package_data" / "plotly.min.js"
