"""report.json as tables, and as one HTML file that needs nothing else."""

from __future__ import annotations

import base64
import io
from collections.abc import Sequence
from html import escape
from typing import Any

from matplotlib.figure import Figure

from nbmlm_fairseq.evaluation.metrics import stars
from nbmlm_fairseq.workflows import plots

Rows = list[Sequence[str]]
_HOW_TO_READ = (
    "In percent. Error and macro-F1 are the median run's. McNemar's test sets that run against uniform masking's "
    "median run: * is p < 0.05, and ** p < 0.01. It ignores the spread between seeds. The interval does not: it is "
    "Student's, over the gains of runs with the same seed."
)
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2128; background: #fff; max-width: 62em; margin: 2em auto;
       padding: 0 1em; overflow-wrap: anywhere }
h2 { margin-top: 1.8em } img { max-width: 100% } .note { color: #57606a; font-size: .92em }
.table { overflow-x: auto } table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .3em .8em; text-align: right; border-bottom: 1px solid #d8dee4; overflow-wrap: normal }
td { white-space: nowrap } th { vertical-align: bottom } th:first-child, td:first-child { text-align: left }
"""


def title(name: str, scheme: dict[str, Any]) -> str:
    settings = [f"{letter} = {scheme[key]:g}" for letter, key in (("T", "temperature"), ("m", "min_df")) if scheme[key]]
    return ", ".join(["no adaptation" if name == "none" else name, *settings])


def summary(report: dict[str, Any], split: str) -> Rows:
    """The paper's Table 1, with the means over seeds beside it."""
    rows: Rows = [("", "error", "macro-F1", "McNemar's p", "mean accuracy", "gain over uniform", "its 95% interval")]
    for name, scheme in report["schemes"].items():
        figures, test = scheme[split], ("", "", "")
        last, marks = figures["curve"][-1], ""
        if against := figures.get("against_uniform"):
            interval = " to ".join(f"{100 * end:+.2f}" for end in against["gain_interval"] or ()) or "-"
            test = f"{against['mcnemar_p']:.2g}", f"{100 * against['mean_gain']:+.2f}", interval
            marks = stars(against["mcnemar_p"])
        mean = f"{100 * last['mean']:.2f}" + f" ± {100 * last['deviation']:.2f}" * (len(last["accuracies"]) > 1)
        medians = (f"{100 * figures[key]:.2f}{marks}" for key in ("error", "macro_f1"))
        rows.append((title(name, scheme), *medians, test[0], mean, *test[1:]))
    return rows


def steps_needed(report: dict[str, Any]) -> Rows:
    rows: Rows = [("", "steps to reach uniform masking's final accuracy", "of the whole run")]
    for name, scheme in report["schemes"].items():
        if name != "none" and "steps_to_uniform" in (figures := scheme[report["split"]]):
            steps, total = figures["steps_to_uniform"], report["adaptation"]["steps"]
            rows.append(
                (
                    title(name, scheme),
                    *(("not reached", "") if steps is None else (f"{steps:,}", f"{steps / total:.0%}")),
                )
            )
    return rows


def scored_on(report: dict[str, Any]) -> str:
    if report["split"] == "dev":
        return f"{report['documents']['valid']:,} dev documents, which also chose each classifier's epoch"
    seen = "were adapted on, without their labels" if report["test_texts_seen"] else "were never seen"
    return f"{report['documents']['test']:,} test documents, whose texts {seen}"


def render(report: dict[str, Any]) -> str:
    split, schemes = report["split"], report["schemes"]
    seeds = [run["seed"] for run in next(iter(schemes.values()))["runs"]]
    runs = f"{len(seeds)} seed{'s' * (len(seeds) > 1)} a scheme"
    parts = ["<h1>Masking schemes compared</h1>", _text(f"{report['encoder']}, {runs}, scored on {scored_on(report)}.")]
    parts += ["<h2>Result</h2>", _table(summary(report, split)), _text(_HOW_TO_READ, "note")]
    if leaked := report["also_in_train"]["valid" if split == "dev" else "test"]:
        parts.append(_text(f"{leaked:,} of the {split} texts are in the train split too, which flatters every scheme."))
    curves = {side: {title(name, s): s[side]["curve"] for name, s in schemes.items()} for side in (split, "dev")}
    parts += ["<h2>Accuracy against adaptation steps</h2>", _image(plots.step_curves(curves), "Accuracy against steps")]
    parts.append(_text("Means over the seeds, with one standard deviation to each side.", "note"))
    if len(needed := steps_needed(report)) > 1:
        parts += [_table(needed), _text("The first checkpoint whose mean is that high; 0 is no adaptation.", "note")]
    if report["most_masked"]:
        parts += ["<h2>Tokens masked most</h2>", _image(plots.most_masked(report["most_masked"]), "Tokens masked most")]
    if split != "dev":
        parts += ["<h2>On dev</h2>", _table(summary(report, "dev"))]
    if report["search"]:
        rows = [(title(trial["scheme"], trial), f"{100 * trial['dev']:.2f}") for trial in report["search"]]
        parts += ["<h2>Search on dev</h2>", _table([(f"seed {seeds[0]}", report["metric"]), *rows])]
    every: Rows = [("", "steps", *(f"seed {seed}" for seed in seeds))]
    every += [
        (title(name, scheme), f"{point['step']:,}", *(f"{100 * value:.2f}" for value in point["accuracies"]))
        for name, scheme in schemes.items()
        for point in scheme[split]["curve"]
    ]
    parts += [f"<h2>Every run's {split} accuracy</h2>", _table(every), "<h2>Settings</h2>", *_settings(report)]
    return (
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>Masking schemes compared</title>\n<style>{_STYLE}</style>\n" + "\n".join(parts) + "\n</html>"
    )


def _settings(report: dict[str, Any]) -> list[str]:
    adaptation = (
        "Adaptation: {steps:,} updates of up to {batch:,} texts, cut to {window} tokens, at a peak rate of {rate:g}, "
        "over {texts:,} texts"
    ).format(**report["adaptation"])
    after = f", after the runs in {report['after']}" if report["after"] else ""
    finetuning = (
        "Fine-tuning: {train:,} labelled documents, cut to {window} tokens, at a peak rate of {rate:g}; the best of "
        "{epochs} epochs on dev."
    ).format(**report["finetuning"], **report["documents"])
    classes = ", ".join(report["classes"][:30]) + ", ..." * (len(report["classes"]) > 30)
    return [
        _text(f"{adaptation} ({', '.join(report['adapted_on'])}){after}."),
        _text(f"{finetuning} Classes: {classes}."),
    ]


def _text(text: str, kind: str = "text") -> str:
    return f'<p class="{kind}">{escape(text)}</p>'


def _table(rows: Rows) -> str:
    lines = (
        "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row)
        for row, tag in zip(rows, ["th"] + ["td"] * len(rows), strict=False)
    )
    return '<div class="table"><table>\n' + "\n".join(f"<tr>{line}</tr>" for line in lines) + "\n</table></div>"


def _image(figure: Figure, description: str) -> str:
    plots.write_figure(figure, content := io.BytesIO(), "svg")
    return f'<img alt="{description}" src="data:image/svg+xml;base64,{base64.b64encode(content.getvalue()).decode()}">'
