"""Shows the report.json of ``compare`` as tables, and as an HTML page."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from nbmlm_fairseq.evaluation.metrics import stars
from nbmlm_fairseq.reports import plots
from nbmlm_fairseq.reports.pages import embedded, render_page

Table = list[Sequence[str]]  # the first row holds the headings
Report = dict[str, Any]


def render(report: Report) -> str:
    """Return the page, which needs no other file."""
    split = report["split"]
    curves = {
        name_of_split: {_title(name, scheme): scheme[name_of_split]["curve"] for name, scheme in _schemes(report)}
        for name_of_split in (split, "dev")
    }
    return render_page(
        "comparison.html",
        report=report,
        seeds=_seeds(report),
        scored_on=scored_on(report),
        summary=summary(report, split),
        also_in_train=report["also_in_train"]["valid" if split == "dev" else "test"],
        curves=embedded(plots.step_curves(curves)),
        steps_needed=steps_needed(report),
        most_masked=embedded(plots.most_masked(report["most_masked"])) if report["most_masked"] else None,
        dev_summary=summary(report, "dev"),
        search=_search(report),
        every_run=_every_run(report),
    )


def scored_on(report: Report) -> str:
    """Say which documents the headline figures are for, and what training knew of them."""
    if report["split"] == "dev":
        return f"{report['documents']['valid']:,} dev documents, which also chose each classifier's epoch"
    seen = "were adapted on, without their labels" if report["test_texts_seen"] else "were never seen"
    return f"{report['documents']['test']:,} test documents, whose texts {seen}"


def summary(report: Report, split: str) -> Table:
    """Return the paper's Table 1, with the means over the seeds beside it."""
    rows: Table = [("", "error", "macro-F1", "McNemar's p", "mean accuracy", "gain over uniform", "its 95% interval")]
    for name, scheme in _schemes(report):
        figures = scheme[split]
        p = marks = gain = interval = ""
        if against := figures.get("against_uniform"):
            p = f"{against['mcnemar_p']:.2g}"
            marks = stars(against["mcnemar_p"])
            gain = f"{100 * against['mean_gain']:+.2f}"
            interval = _interval(against["gain_interval"])
        error = _percent(figures["error"]) + marks
        macro_f1 = _percent(figures["macro_f1"]) + marks
        rows.append((_title(name, scheme), error, macro_f1, p, _mean(figures["curve"][-1]), gain, interval))
    return rows


def steps_needed(report: Report) -> Table:
    """Return how soon each scheme is as good as uniform masking is at its end. Without that baseline, it is empty."""
    if "uniform" not in report["schemes"]:
        return []
    rows: Table = [("", "steps to reach uniform masking's final accuracy", "of the whole run")]
    for name, scheme in _schemes(report):
        if name == "none":
            continue
        steps = scheme[report["split"]]["steps_to_uniform"]
        if steps is None:
            rows.append((_title(name, scheme), "not reached", ""))
        else:
            rows.append((_title(name, scheme), f"{steps:,}", f"{steps / report['adaptation']['steps']:.0%}"))
    return rows


def _search(report: Report) -> Table:
    rows: Table = [(f"seed {_seeds(report)[0]}", report["metric"])]
    for trial in report["search"]:
        rows.append((_title(trial["scheme"], trial), _percent(trial["dev"])))
    return rows


def _every_run(report: Report) -> Table:
    rows: Table = [("", "steps", *(f"seed {seed}" for seed in _seeds(report)))]
    for name, scheme in _schemes(report):
        for point in scheme[report["split"]]["curve"]:
            rows.append((_title(name, scheme), f"{point['step']:,}", *map(_percent, point["accuracies"])))
    return rows


def _schemes(report: Report) -> list[tuple[str, dict[str, Any]]]:
    return list(report["schemes"].items())


def _seeds(report: Report) -> list[int]:
    """Return the seeds, which are the same for every scheme."""
    _, scheme = _schemes(report)[0]
    return [run["seed"] for run in scheme["runs"]]


def _title(name: str, scheme: dict[str, Any]) -> str:
    title = plots.NO_ADAPTATION if name == "none" else name
    if scheme["temperature"]:
        title += f", T = {scheme['temperature']:g}"
    if scheme["min_df"]:
        title += f", m = {scheme['min_df']}"
    return title


def _mean(point: dict[str, Any]) -> str:
    if len(point["accuracies"]) == 1:
        return _percent(point["mean"])
    return f"{_percent(point['mean'])} ± {_percent(point['deviation'])}"


def _interval(ends: Sequence[float] | None) -> str:
    if not ends:  # one seed gives none
        return "-"
    low, high = ends
    return f"{100 * low:+.2f} to {100 * high:+.2f}"


def _percent(fraction: float) -> str:
    return f"{100 * fraction:.2f}"
