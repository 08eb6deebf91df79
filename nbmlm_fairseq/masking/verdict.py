"""Says in plain words whether a scheme's masks differ enough from uniform ones to matter, and what to do if not."""

from __future__ import annotations

from nbmlm_fairseq.datadir.directory import DataDirectory
from nbmlm_fairseq.masking.schemes import NB_WEIGHTS, find_scheme
from nbmlm_fairseq.masking.simulation import SchemeReport

_FEW_MOVED = 0.25  # of the targets
_COMMONEST = 3  # a scheme whose commonest targets are all among twice as many of uniform masking's has its habits
_ENOUGH_LABELS = 1000


def verdict(report: SchemeReport, uniform: SchemeReport, data: DataDirectory) -> str:
    own_commonest = [token for token, _ in report.top_tokens[:_COMMONEST]]
    has_uniforms_habits = set(own_commonest) <= {token for token, _ in uniform.top_tokens[: 2 * _COMMONEST]}
    moved = f"{report.moved:.1%} of its targets"
    commonest = ", ".join(map(repr, own_commonest))
    if report.moved < _FEW_MOVED:
        finding = f"is hardly different from uniform masking: only {moved} are other ones"
    elif has_uniforms_habits:
        finding = (
            f"is hardly different from uniform masking where it counts: its commonest targets are still {commonest}"
        )
    else:
        return f"{report.title} differs clearly from uniform masking: {moved} are other ones, led by {commonest}."
    return f"{report.title} {finding}. {_advice(report, data)}."


def _advice(report: SchemeReport, data: DataDirectory) -> str:
    colder = f"a lower temperature, such as --temperature {report.temperature / 4:.2g}"
    scheme = find_scheme(report.name)
    if scheme.own_source:
        return f"Score more tokens, or try {colder}"
    if NB_WEIGHTS in scheme.options and data.manifest and not data.manifest.teacher_uses:
        labels = data.manifest.counts["documents"]["train"]
        if labels < _ENOUGH_LABELS:
            return (
                f"Try {colder}. Naive Bayes also has only {labels:,} labels to go by, so preprocess with --unlabeled "
                "and --teacher auto, which gives it more"
            )
    return f"Try {colder}"
