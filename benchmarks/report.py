"""From results to JSON, the full tables, the summary for users, and the README's chart."""

import dataclasses
import importlib.metadata
import json
import os
import platform
import re
from pathlib import Path

from casstore.posix.filesystems import type_of

from .harness import Figure, Result, Timing

DOCS = Path(__file__).parent.parent / "docs"
FULL_PAGE = DOCS / "internals/benchmarks.md"
SUMMARY_PAGE = DOCS / "reference/performance.md"
RECORD = FULL_PAGE.with_suffix(".json")
CHART = FULL_PAGE.with_suffix(".png")

# The summary's figures, each by its case's title and its own label.
HEADLINES = (
    ("Warm hit of a function with 20 helpers in 5 modules", "time against joblib"),
    ("Warm hit of a function that read a file", "time against joblib"),
    ("Miss of a function that returns an array of 1 KiB, durably", "time against joblib"),
    ("Warm hit: `get` and map three arrays", 'time against 3 × np.load(mmap_mode="r")'),
    ("Build of call-heavy Python 3.11", "time against uncached"),
    ("Map of 5,000 results of 2 KiB, cold", "time against exca"),
    ("Map of 5,000 results of 2 KiB, warm, reading each", "time against exca"),
    ("Map of 500 shards of 1.3 MB, 1% new", "time against cold"),
    ("Publish a 1 GiB array, hashed and durable", "time against np.save + fsync"),
    ("Publish one small artifact, durably", "time against write + fsync + rename + fsync"),
    ("Ingest 20,000 files of 4 KiB, durably", "time against cp -r + sync -f"),
    ("Push 1 GiB of random bytes to MinIO", "time against s5cmd"),
    ("Pull 1 GiB of random bytes from MinIO", "time against s5cmd"),
    ("Pull 1 GiB of random bytes from MinIO", "time against s5cmd + sync"),
    ("Push 20,000 files of 4 KiB to MinIO", "time against s5cmd"),
    ("Pull 20,000 files of 4 KiB from MinIO", "time against s5cmd"),
    ("Look-up among 1,000,000 refs", "time against 1,000 refs"),
)
PACKAGES = (
    "numpy",
    "blake3",
    "lmdb",
    "joblib",
    "diskcache",
    "disk-objectstore",
    "dvc",
    "checkpointer",
    "cash-lib",
    "exca",
    "typer",
)


def machine(scratch: str) -> str:
    processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in PACKAGES)
    return (
        f"{len(processor)} × {processor[0]}, {memory:.0f} GiB, {type_of(scratch)}, Linux "
        f"{platform.release().partition('-')[0]}, Python {platform.python_version()}; {versions}"
    )


def _seconds(value: float) -> str:
    unit, scale = ("s", 1) if value >= 1 else ("ms", 1e3) if value >= 1e-3 else ("µs", 1e6)
    return f"{value * scale:.3g} {unit}"


def _figure(figure: Figure) -> list[str]:
    is_large = figure.value >= 20 and figure.unit != "%"
    is_whole = isinstance(figure.value, int) or is_large or not figure.value
    value = f"{figure.value:,.0f}" if is_whole else f"{figure.value:.2f}"
    target = (
        ""
        if figure.limit is None
        else f"{'≥' if figure.at_least else '≤'} {round(figure.limit, 2):g}{figure.unit}"
    )
    return [
        figure.label,
        value + figure.unit,
        target,
        {True: "met", False: "**missed**", None: ""}[figure.met],
    ]


def _timing(name: str, timing: Timing) -> list[str]:
    spread = f"{_seconds(timing.fastest)} to {_seconds(timing.slowest)}"
    return [name, _seconds(timing.median), spread, f"{timing.peak_bytes / 2**20:.0f} MiB"]


def _table(head: list[str], groups: dict[str, list[list[str]]]) -> str:
    rows = [
        [title * (not n), *row] for title, group in groups.items() for n, row in enumerate(group)
    ]
    return "".join(f"| {' | '.join(row)} |\n" for row in [head, ["---"] * len(head), *rows])


def tables(results: list[Result]) -> dict[str, str]:
    figures = {result.title: list(map(_figure, result.figures)) for result in results}
    timings = {
        result.title: [_timing(*item) for item in result.timings.items()] for result in results
    }
    return {
        "figures": _table(["case", "figure", "measured", "target", ""], figures),
        "timings": _table(["case", "contender", "median", "spread", "peak memory"], timings),
    }


def summary(results: list[Result]) -> str:
    values = {(r.title, figure.label): _figure(figure)[1] for r in results for figure in r.figures}
    rows: dict[str, list[list[str]]] = {}
    for title, label in HEADLINES:
        peer = label.removeprefix("time against ")
        rows.setdefault(title, []).append([values.get((title, label), "not measured"), peer])
    return _table(["work", "time", "against"], rows)


def _fill(page: Path, sections: dict[str, str]) -> None:
    """Replace what lies between each `<!-- name -->` and the next `<!-- end -->`."""
    text = page.read_text()
    for name, section in sections.items():
        before, opening, rest = text.partition(f"<!-- {name} -->\n")
        text = before + opening + section + rest[rest.index("<!-- end -->") :]
    page.write_text(text)


def _saved() -> list[Result]:
    return [
        Result(
            each["title"],
            {name: Timing(**timing) for name, timing in each["timings"].items()},
            [Figure(**figure) for figure in each["figures"]],
        )
        for each in (json.loads(RECORD.read_text())["results"] if RECORD.exists() else [])
    ]


def save(measured: list[Result], scratch: str) -> None:
    """Replace these cases' figures. Each ratio stays within its own case, so runs may mix."""
    results = list({result.title: result for result in _saved() + measured}.values())
    record = {"machine": machine(scratch), "results": list(map(dataclasses.asdict, results))}
    RECORD.write_text(json.dumps(record, indent=1, ensure_ascii=False) + "\n")
    _fill(FULL_PAGE, {**tables(results), "machine": f"{record['machine']}.\n"})
    _fill(SUMMARY_PAGE, {"summary": summary(results)})
    chart(results, CHART)


def chart(results: list[Result], path: Path) -> None:
    from matplotlib.figure import Figure as Canvas

    shown = [r for r in results if len(r.timings) > 2 and "casstore" in r.timings][:4]
    canvas = Canvas(figsize=(10, 4.2), layout="constrained")
    for axes, result in zip(canvas.subplots(2, 2).flat, shown, strict=False):
        names = list(result.timings)[::-1]
        medians = [result.timings[name].median for name in names]
        ours = [name in ("casstore", "durable=False", "@store.cached") for name in names]
        bars = axes.barh(names, medians, color=["#1f6feb" if each else "#afb8c1" for each in ours])
        axes.bar_label(bars, list(map(_seconds, medians)), padding=3, fontsize=9)
        axes.set_title(result.title.replace("`", ""), fontsize=10, loc="left")
        axes.set_xlim(0, 1.2 * max(medians))
        axes.set_xticks([])
        axes.tick_params(length=0, labelsize=9)
        axes.spines[:].set_visible(False)
    canvas.savefig(path, dpi=110)
