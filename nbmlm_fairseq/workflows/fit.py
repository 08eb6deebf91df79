"""``nbmlm fit``: turns a user's files into a saved classifier. Its stages are kept beside it until it is whole."""

from __future__ import annotations

import logging
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from nbmlm_fairseq.classifiers import saved
from nbmlm_fairseq.classifiers.examples import Examples, load_examples
from nbmlm_fairseq.classifiers.fitting import fingerprint, score_summary
from nbmlm_fairseq.classifiers.registry import PARTS
from nbmlm_fairseq.classifiers.settings import FitSettings
from nbmlm_fairseq.corpus.exposure import Exposure
from nbmlm_fairseq.corpus.lessons import check_can_be_taught
from nbmlm_fairseq.corpus.sources import SourceReader, Sources
from nbmlm_fairseq.corpus.splits import Split, SplitInput
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.evaluation.metrics import scores_of
from nbmlm_fairseq.evaluation.thresholds import chosen_labels
from nbmlm_fairseq.files import check_folder, check_outside, delete_work_folder, make_way, new_folder, work_folder
from nbmlm_fairseq.pipeline.stages import check_installed
from nbmlm_fairseq.pipeline.teacher import fit_in_stages

log = logging.getLogger(__name__)

_REPORT_MARKER = "report.html"


def fit_files(
    sources: Sources,
    settings: FitSettings,
    out: Path,
    overwrite: bool = False,
    keep_stages: bool = False,
    report: Path | None = None,
) -> saved.Classifier:
    """Fit a classifier, score it on the test split if there is one, and save it in ``out``.

    A report is written last, so that the model is safe whatever becomes of it.
    """
    started = time.monotonic()
    multi_label = sources.options.multi_label
    if multi_label:
        settings = settings.for_several_labels()
    stages_folder = out.resolve().with_name(f"{out.resolve().name}.stages")
    check_installed(settings)
    if settings.teacher:
        check_can_be_taught(multi_label, bool(sources.unlabeled or sources.partly_labeled))
    check_folder(out, overwrite, saved.NAME)
    check_outside(sources.paths, out)
    check_outside(sources.paths, stages_folder)
    check_outside([encoder for encoder in (settings.encoder, settings.sentence_encoder) if encoder], stages_folder)
    if report:
        _check_report_folder(report, sources.paths, [out, stages_folder], overwrite)

    reader = SourceReader(sources)
    inputs = _used_inputs(reader, settings, bool(report))
    examples, test = load_examples(inputs, sources.cleaning, sources.adapted, multi_label)
    identity = fingerprint(examples, settings, str(stages_folder))  # a checkpoint cannot be resumed from elsewhere
    with work_folder(stages_folder, identity, overwrite), _kept_after_a_failure(stages_folder):
        fitted = fit_in_stages(examples, settings, stages_folder, started, test.texts)
        classifier = fitted.classifier
        if test.texts:  # the model is final by now
            log.info("Scoring the test texts")
            probabilities, _ = classifier.probabilities(test.texts)
            scores = scores_of(test.labels, chosen_labels(probabilities, classifier.thresholds), len(examples.classes))
            classifier.about["test"] = score_summary(scores)
        classifier.about.update(_exposure(classifier, examples, settings, test.texts))
        classifier.about["text_columns"] = reader.train_columns.text
        classifier = replace(classifier, cleaning=sources.cleaning)  # the texts so far were cleaned on loading
        make_way(out, overwrite, saved.NAME)
        classifier.save(out, overwrite)
        if not keep_stages:
            delete_work_folder(stages_folder)
    if report:
        from nbmlm_fairseq.reports.fit_report import write_report  # imports matplotlib

        log.info("Writing the report")
        make_way(report, overwrite, _REPORT_MARKER)
        with new_folder(report, overwrite, _REPORT_MARKER) as folder:
            write_report(fitted, folder)
    return classifier


def _exposure(
    classifier: saved.Classifier, examples: Examples, settings: FitSettings, test_texts: list[str]
) -> dict[str, Any]:
    """Return the record of whether the test texts were seen: by this fit, or by the encoder that it started from."""
    if not test_texts:
        return {"test_texts_seen": False}
    unlabeled: Sequence[str] = []
    if settings.uses_unlabeled and "unlabeled" in examples.adapt_on:
        unlabeled = examples.unlabeled
    elif settings.teacher:  # it is not shown an exact copy
        unlabeled = sorted(set(examples.unlabeled) - set(test_texts))
    exposure = Exposure(bool(examples.test) and settings.uses_unlabeled, examples.copies_among(test_texts, unlabeled))
    for part in classifier.parts.values():
        exposure = exposure.after(Exposure.recorded_in(getattr(part, "history", {})))
    return exposure.as_record()


def _check_report_folder(report: Path, sources: list[str], model_folders: list[Path], overwrite: bool) -> None:
    for folder in model_folders:
        if report.resolve().is_relative_to(folder.resolve()) or folder.resolve().is_relative_to(report.resolve()):
            raise NbmlmError(
                f"--report {report} and {folder} must be apart, as the report holds texts that do not belong in a "
                "model. Choose another folder."
            )
    check_folder(report, overwrite, _REPORT_MARKER)
    check_outside(sources, report)


def _used_inputs(reader: SourceReader, settings: FitSettings, has_report: bool) -> Iterator[SplitInput]:
    """Yield the inputs, but pass over unlabelled texts that nothing would train on, as they take long to read."""
    for one in reader.inputs():
        if one.split != Split.UNLABELED or settings.teacher:
            yield one
        elif "unlabeled" not in reader.sources.adapted:
            log.warning("%s is not used, because --adapt-on does not name unlabeled", one.name)
        elif not (settings.uses_unlabeled or has_report):  # a report suggests which of them to label
            users = ", ".join(sorted(name for name, entry in PARTS.items() if entry.uses_unlabeled))
            log.warning("%s is not used, because only the methods %s learn from unlabelled texts", one.name, users)
        else:
            yield one


@contextmanager
def _kept_after_a_failure(stages_folder: Path) -> Iterator[None]:
    """Tell the user how to go on from finished work. A folder that holds none is deleted."""
    try:
        yield
    except BaseException:
        holds_work = any(path.is_file() and path.name != "fingerprint" for path in stages_folder.rglob("*"))
        if holds_work:
            log.info("The finished stages are in %s. The same command goes on from there", stages_folder)
        else:
            shutil.rmtree(stages_folder)
        raise
