"""The generated parts of docs/performance.md: its tables and charts."""

import datetime
import functools
import platform
import re
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import fastema as fe

from .hard import Table
from .suite import apart
from .suite.cases import HEADLINE, Case
from .suite.startup import COLD_TARGET, WARM_TARGET

DOCS = Path(__file__).parents[1] / "docs"
_OURS, _PEER, _FLOOR, _MISS = "#1f6fb2", "#a9b1ba", "#3a9b6c", "#d1492e"
_MARKED = re.compile(r"(<!-- generated: (.+?) -->\n)(.*?)<!-- end -->", re.DOTALL)
_SUMMARISED = {  # a row of the summary, and its groups of cases
    "The three averages": ("Windows", "Dtypes", "Layouts"),
    "With gaps or custom weights": ("Gaps", "Weights"),
    "Compiled for AVX2": ("AVX2",),
    "Small, huge and awkward inputs": ("Sizes", "Scaling", "Cliffs"),
    "Frames, groups, times and sweeps": ("Frames", "Groups", "Times", "Sweeps"),
    "Statistics": ("Statistics", "Ranks"),
    "The chart family": ("Charts", "Indicators"),
    "Streams": ("Streams",),
    "Training": ("Training",),
    "Forecasts": ("Forecasts",),
}


def _time(seconds: float) -> str:
    scale, unit = next(
        u for u in ((1, "s"), (1e-3, "ms"), (1e-6, "µs"), (0, "ns")) if seconds >= u[0]
    )
    return f"{float(f'{seconds / (scale or 1e-9):.3g}'):g} {unit}"


def _bytes(count: int) -> str:
    return f"{count / 1e6:.1f} MB" if count >= 1e6 else f"{count / 1e3:.0f} kB"


def _times(ratio: float | None) -> str:
    return "" if ratio is None else f"{ratio:.2f}×" if ratio < 10 else f"{ratio:.0f}×"


def _judged(text: str, met: bool) -> str:
    return text if met else f"**{text} (miss)**"


class Row(NamedTuple):
    case: Case
    seconds: float
    peers: dict[str, float]  # seconds, the fastest first
    left_out: list[str]
    rival: str
    ratio: float
    floor_seconds: float | None
    floor: float | None  # the ratio that the memory floor reaches
    memory: int

    @property
    def target(self) -> float | None:
        return self.case.target * self.floor if self.case.of_floor else self.case.target

    @property
    def met(self) -> bool:
        return self.ratio >= (self.target or 0)

    def cells(self) -> dict[str, str]:
        others = [f"{name} {_time(t)}" for name, t in self.peers.items() if name != self.rival]
        left_out = [f"*left out: {', '.join(self.left_out)}*"] if self.left_out else []
        return {
            "Case": self.case.name,
            "Ratio": _judged(_times(self.ratio), self.met),
            "Target": f"{round(self.target, 2):g}×" if self.target else "",
            "Floor": _times(self.floor),
            "fastema": _time(self.seconds),
            "Against": f"{self.rival} {_time(self.peers[self.rival])}",
            "Memory": _bytes(self.memory),
            "Other peers": "; ".join(filter(None, [", ".join(others), *left_out])),
        }

    def __str__(self) -> str:
        cells = {name: text.replace("*", "") for name, text in self.cells().items()}
        line = "{Ratio:13} target {Target:5} floor {Floor:6} {fastema:>8}, {Against}, +{Memory}"
        return f"{line.format(**cells)}\n{'':8}{cells['Other peers']}".rstrip()


class Start(NamedTuple):
    average: str
    warm: float
    bare: float
    ratio: float
    cold: float

    def cells(self) -> dict[str, str]:
        return {
            "Call": self.average,
            "Process, warm cache": _time(self.warm),
            "Process, one-line kernel": _time(self.bare),
            f"Slower by (at most {WARM_TARGET}×)": _judged(
                _times(self.ratio), self.ratio <= WARM_TARGET
            ),
            f"First call, cold cache (at most {COLD_TARGET:g} s)": _judged(
                _time(self.cold), self.cold <= COLD_TARGET
            ),
        }

    def __str__(self) -> str:
        return "".join(f"\n{'':8}{k}: {v.replace('*', '')}" for k, v in [*self.cells().items()][1:])


def _table(rows: list[Any]) -> Table:
    return Table([list(rows[0].cells()), *(list(row.cells().values()) for row in rows)])


def _by_group(rows: list[Row]) -> dict[str, list[Row]]:
    groups = dict.fromkeys(row.case.group for row in rows)
    return {group: [row for row in rows if row.case.group == group] for group in groups}


@functools.cache
def _cpu() -> dict[str, Any]:
    from cpuinfo import get_cpu_info

    return get_cpu_info()


def has(instructions: str) -> bool:
    return instructions in _cpu()["flags"]


def _hardware() -> str:
    vectors = " with AVX-512" if has("avx512f") else " with AVX2" if has("avx2") else ""
    return f"{_cpu()['brand_raw']}{vectors}, {fe.get_num_threads()} threads"


class Surveyed(NamedTuple):
    """A row of the survey's table, for calls of 5,000 values or more."""

    group: str
    ratio: float
    behind: str


def _surveyed(docs: Path) -> list[Surveyed]:
    """As the page has it, since the survey is a run of its own."""
    table = dict(
        part[1:3] for part in _MARKED.findall((docs / "performance.md").read_text("utf-8"))
    )["survey"]
    rows = re.findall(r"(?m)^\| (\w+) \| ([\d.]+)× \| (.+?) \|", table)
    return [Surveyed(group, float(ratio), behind) for group, ratio, behind in rows]


def _summary(rows: list[Row], surveyed: list[Surveyed]) -> Table:
    table = Table([["Work", "Ratio", "Falls short on"]])
    for group, ratio, behind in surveyed[:2]:
        table.append([f"[Random calls](#calls-drawn-at-random): {group}", _times(ratio), behind])
    for title, groups in _SUMMARISED.items():
        part = [row for row in rows if row.case.group in groups]
        ratios, aimed = [row.ratio for row in part], [row.met for row in part if row.target]
        if part:
            spread = f"{_times(min(ratios))} to {_times(max(ratios))}"
            table.append(
                [
                    f"[{title}](#{groups[0].lower()})",
                    spread,
                    f"{aimed.count(False)} of {len(aimed)}",
                ]
            )
    return table


def _machine(rows: list[Row]) -> str:
    used = {name.split()[0] for row in rows for name in row.peers} - {"Python"} | {"Numba", "NumPy"}
    versions = ", ".join(
        f"{name} {apart.version() if name == 'statsforecast' else version(name)}"
        for name in sorted(used, key=str.lower)
    )
    return (
        f"\nMeasured on {datetime.date.today()}: {_hardware()}, "
        f"{platform.system()} on {platform.machine()}, "
        f"Python {platform.python_version()}, {versions}.\n"
    )


def _bars(
    panel: Any, title: str, lengths: dict[str, float], colours: list[str], labels: Any
) -> None:
    bars = panel.barh(list(lengths), list(lengths.values()), color=colours)
    panel.bar_label(bars, labels, padding=3)
    panel.set_title(title, loc="left", weight="bold", size=11)
    panel.spines[:].set_visible(False)
    panel.tick_params(length=0)


def _headline(plt: Any, rows: list[Row], surveyed: list[Surveyed]) -> Any:
    rows = [row for row in rows if row.case.name in HEADLINE]
    figure = plt.figure(figsize=(13, 4.2), layout="constrained")
    random, million = figure.subfigures(1, 2, width_ratios=(1, 3.2))
    panels = million.subplots(1, len(rows))
    right = 1.35 / min(min(row.seconds, row.floor_seconds) for row in rows)
    bottom = max(len(row.peers) for row in rows) + 1.6
    for panel, row in zip(panels, rows, strict=True):
        times = {"memory floor": row.floor_seconds, "fastema": row.seconds, **row.peers}
        colours = [_FLOOR, _OURS, *[_PEER] * len(row.peers)]
        speeds = {name: 1 / seconds for name, seconds in times.items()}
        _bars(
            panel, f"{row.case.name}: {row.ratio:.1f}×", speeds, colours, map(_time, times.values())
        )
        panel.set(xticks=[], xlim=(0, right), ylim=(bottom, -0.6))

    ratios = {row.group: row.ratio for row in surveyed} | {"fastest peer": 1}
    panel, labels = random.subplots(), [f"{ratio:.1f}×" for ratio in ratios.values()]
    _bars(panel, f"averages: {labels[0]}", ratios, [*[_OURS] * len(surveyed), _PEER], labels)
    panel.set(xticks=[], xlim=(0, 1.3 * max(ratios.values())), ylim=(bottom, -0.6))
    random.suptitle("Random calls, from 5,000 values")
    million.suptitle("A million float64 points")
    figure.supxlabel(
        f"{_hardware()}. Longer is faster; each ratio is to the fastest peer.", size=11
    )
    return figure


def _ratios(plt: Any, rows: list[Row]) -> Any:
    figure, panels = plt.subplots(1, 2, figsize=(12, 0.1 * len(rows) + 1), layout="constrained")
    rows = [row for group in _by_group(rows).values() for row in group]
    half = (len(rows) + 1) // 2
    for panel, part in zip(panels, (rows[:half], rows[half:]), strict=True):
        names = [row.case.name for row in part]
        colours = [_OURS if row.met else _MISS for row in part]
        panel.barh(names, [row.ratio - 1 for row in part], left=1, color=colours)
        targets = panel.plot([row.target for row in part], names, "k|", label="target")
        floors = panel.plot([row.floor for row in part], names, ".", c=_FLOOR, label="memory floor")
        panel.axvline(1, color="black", linewidth=0.8)
        panel.set(xscale="log", ylim=(half - 0.3, -0.7), xlabel="the peer's time ÷ fastema's")
        panel.xaxis.set_major_formatter("{x:g}×")
        panel.tick_params(axis="y", labelsize=8, length=0)
        panel.grid(axis="x", alpha=0.3)
        panel.set_xlim(0.8 * min(1, *(r.ratio for r in rows)), 1.2 * max(r.ratio for r in rows))
    bars = [
        plt.Rectangle((0, 0), 1, 1, color=c, label=t)
        for c, t in ((_OURS, "met"), (_MISS, "missed"))
    ]
    figure.legend(handles=[*bars, *targets, *floors], loc="outside upper center", ncols=4)
    return figure


def fill_in(parts: dict[str, Any], docs: Path = DOCS) -> Path:
    """Put each part between the page's markers of its name. Returns the page."""
    page = docs / "performance.md"
    text = _MARKED.sub(
        lambda m: f"{m[1]}{parts[m[2]]}\n<!-- end -->" if m[2] in parts else m[0],
        page.read_text("utf-8"),
    )
    page.write_text(text, "utf-8")
    return page


def write(results: list[Any], docs: Path = DOCS) -> list[Path]:
    """Fill in the page between its markers and draw its charts. Returns the files written."""
    import matplotlib.pyplot as plt

    rows, starts, (hard,) = (
        [r for r in results if type(r) is kind] for kind in (Row, Start, Table)
    )
    aimed, surveyed = [row.met for row in rows if row.case.target], _surveyed(docs)
    parts = {
        "summary": _summary(rows, surveyed),
        "machine": _machine(rows),
        "speed": f"\n{sum(aimed)} of the {len(aimed)} targets are met.\n"
        + "".join(f"\n### {group}\n{_table(part)}" for group, part in _by_group(rows).items()),
        "start-up": _table(starts),
        "hard cases": hard,
    }
    page = fill_in(parts, docs)
    charts = {
        docs / "img/performance.png": _headline(plt, rows, surveyed),
        docs / "img/performance_ratios.png": _ratios(plt, rows),
    }
    for path, figure in charts.items():
        figure.savefig(path, dpi=110)
    return [page, *charts]
