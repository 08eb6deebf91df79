"""Shows the report.json of ``compare`` as tables, and as an HTML page."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from nbmlm_fairseq.corpus.exposure import Exposure
from nbmlm_fairseq.corpus.lessons import FOR_TRAINING, FOR_WEIGHTS
from nbmlm_fairseq.evaluation.metrics import stars
from nbmlm_fairseq.reports import plots
from nbmlm_fairseq.reports.pages import embedded, render_page

Table = list[Sequence[str]]  # the first row holds the headings
Report = dict[str, Any]
Arm = dict[str, Any]  # an entry of the report's schemes

_SIGNIFICANT = 0.05
_A_TIE = 1e-9
_TEACHERS = {FOR_WEIGHTS: "teacher's weights", FOR_TRAINING: "teacher's labels"}


def render(report: Report) -> str:
    """Return the page, which needs no other file."""
    split = report["split"]
    curves = {
        name_of_split: {_title(scheme): scheme[name_of_split]["curve"] for scheme in _on_true_labels(report)}
        for name_of_split in (split, "dev")
    }
    return render_page(
        "comparison.html",
        report=report,
        seeds=_seeds(report),
        scored_on=scored_on(report),
        summary=summary(report, split),
        teachers_effects=teachers_effects(report),
        also_in_train=0 if split == "dev" else report["also_in_train"]["test"],  # such dev texts are not scored
        curves=embedded(plots.step_curves(curves)),
        steps_needed=steps_needed(report),
        most_masked=embedded(plots.most_masked(report["most_masked"])) if report["most_masked"] else None,
        dev_summary=summary(report, "dev"),
        search=_search(report),
        every_run=_every_run(report),
    )


def verdict(report: Report) -> str:
    """Say in one sentence which scheme won, and how surely. Arms that a teacher helps to fine-tune are no rivals."""
    split = report["split"]
    best = next((scheme for scheme in _on_true_labels(report) if "lead" in scheme[split]), None)
    if best is None:
        return "Only one scheme was run, so there is no winner: add others to --masking."
    lead = best[split]["lead"]
    winner, second = _in_words(best), _in_words(report["schemes"][lead["over"]])
    if lead["mean_gain"] < _A_TIE:
        return f"No scheme won: {winner} and {second} have the same mean {split} accuracy."

    finding = f"{winner} leads {second}, the next best, by {100 * lead['mean_gain']:.2f} points of {split} accuracy"
    seeds = len(_seeds(report))
    interval = lead["gain_interval"]
    if interval is None:
        doubt = "one seed cannot show" if seeds == 1 else f"{seeds} seeds that gave the same lead cannot show"
        return f"There is no sure winner yet: {finding}, but {doubt} how much runs vary."
    if interval[0] <= 0:
        return f"There is no sure winner: {finding}, but that may be luck of the seeds ({_in_95(interval)})."
    if lead["mcnemar_p"] >= _SIGNIFICANT:
        return (
            f"There is a likely winner: {finding}, steadily over {seeds} seeds ({_in_95(interval)}), but so few "
            f"documents cannot confirm it (McNemar's p is {lead['mcnemar_p']:.2g})."
        )
    return f"There is a clear winner: {finding}, which is more than chance explains ({_in_95(interval)})."


def scored_on(report: Report) -> str:
    """Say which documents the headline figures are for, and what training knew of them."""
    if report["split"] == "dev":
        return f"{report['documents']['valid']:,} dev documents, which also chose each classifier's epoch"
    return f"{report['documents']['test']:,} test documents, whose texts were {Exposure.recorded_in(report)}"


def summary(report: Report, split: str) -> Table:
    """Return the paper's Table 1, with the means over the seeds beside it."""
    rows: Table = [("", "error", "macro-F1", "McNemar's p", "mean accuracy", "gain over uniform", "its 95% interval")]
    for scheme in _schemes(report):
        figures = scheme[split]
        p = marks = gain = interval = ""
        if against := figures.get("against_uniform"):
            p = f"{against['mcnemar_p']:.2g}"
            marks = stars(against["mcnemar_p"])
            gain = f"{100 * against['mean_gain']:+.2f}"
            interval = _interval(against["gain_interval"])
        error = _percent(figures["error"]) + marks
        macro_f1 = _percent(figures["macro_f1"]) + marks
        rows.append((_title(scheme), error, macro_f1, p, _mean(figures["curve"][-1]), gain, interval))
    return rows


def teachers_effects(report: Report) -> Table:
    """Return what a teacher gains through the masks and through fine-tuning. Without a teacher, it is empty."""
    rows: Table = []
    for use, place in ((FOR_WEIGHTS, "in the masks"), (FOR_TRAINING, "in fine-tuning")):
        for scheme in _schemes(report):
            if effect := scheme[report["split"]].get("teachers_effect", {}).get(use):
                without = {**scheme, "teacher_for": [other for other in scheme["teacher_for"] if other != use]}
                gain = f"{100 * effect['mean_gain']:+.2f}"
                rows.append((f"{place}: {_in_words(without)}", gain, _interval(effect["gain_interval"])))
    return [("the teacher", "its gain", "95% interval"), *rows] if rows else []


def steps_needed(report: Report) -> Table:
    """Return how soon each scheme is as good as uniform masking is at its end. Without that baseline, it is empty."""
    if "uniform" not in report["schemes"]:
        return []
    rows: Table = [("", "steps to reach uniform masking's final accuracy", "of the whole run")]
    for scheme in _on_true_labels(report):
        if scheme["scheme"] == "none":
            continue
        steps = scheme[report["split"]]["steps_to_uniform"]
        if steps is None:
            rows.append((_title(scheme), "not reached", ""))
        else:
            rows.append((_title(scheme), f"{steps:,}", f"{steps / report['adaptation']['steps']:.0%}"))
    return rows


def _search(report: Report) -> Table:
    rows: Table = [(f"seed {_seeds(report)[0]}", report["metric"])]
    for trial in report["search"]:
        rows.append((_title(trial), _percent(trial["dev"])))
    return rows


def _every_run(report: Report) -> Table:
    rows: Table = [("", "steps", *(f"seed {seed}" for seed in _seeds(report)))]
    for scheme in _schemes(report):
        for point in scheme[report["split"]]["curve"]:
            rows.append((_title(scheme), f"{point['step']:,}", *map(_percent, point["accuracies"])))
    return rows


def _schemes(report: Report) -> list[Arm]:
    return list(report["schemes"].values())


def _on_true_labels(report: Report) -> list[Arm]:
    """Return the arms that were fine-tuned without a teacher, and so differ only in their masks."""
    return [scheme for scheme in _schemes(report) if FOR_TRAINING not in scheme.get("teacher_for", ())]


def _seeds(report: Report) -> list[int]:
    """Return the seeds, which are the same for every scheme."""
    return [run["seed"] for run in _schemes(report)[0]["runs"]]


def _in_words(scheme: Arm) -> str:
    """Name an arm as a sentence would."""
    words = plots.NO_ADAPTATION if scheme["scheme"] == "none" else f"{scheme['scheme']} masking"
    helps = " and ".join(_TEACHERS[use] for use in scheme.get("teacher_for", ()))
    return f"{words} with the {helps}" if helps else words


def _title(scheme: Arm) -> str:
    title = plots.NO_ADAPTATION if scheme["scheme"] == "none" else scheme["scheme"]
    if scheme["temperature"]:
        title += f", T = {scheme['temperature']:g}"
    if scheme["min_df"]:
        title += f", m = {scheme['min_df']}"
    return ", ".join([title, *(_TEACHERS[use] for use in scheme.get("teacher_for", ()))])


def _mean(point: dict[str, Any]) -> str:
    if len(point["accuracies"]) == 1:
        return _percent(point["mean"])
    return f"{_percent(point['mean'])} ± {_percent(point['deviation'])}"


def _interval(ends: Sequence[float] | None) -> str:
    if not ends:  # one seed gives none, and nor do seeds that agree exactly
        return "-"
    low, high = ends
    return f"{100 * low:+.2f} to {100 * high:+.2f}"


def _in_95(ends: Sequence[float]) -> str:
    return f"95% interval {_interval(ends)}"


def _percent(fraction: float) -> str:
    return f"{100 * fraction:.2f}"
