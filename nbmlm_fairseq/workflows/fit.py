"""``nbmlm fit``: checks the destinations and reads a user's files, from which ``fit/run.py`` makes a classifier."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterator
from pathlib import Path

from nbmlm_fairseq.classifier import saved
from nbmlm_fairseq.corpus.lessons import check_can_be_taught
from nbmlm_fairseq.corpus.sources import SourceReader, Sources
from nbmlm_fairseq.corpus.splits import Split, SplitInput
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.files import check_folder, check_outside, make_way, new_folder
from nbmlm_fairseq.fit.run import fit_and_save, stages_folder
from nbmlm_fairseq.parts import PARTS
from nbmlm_fairseq.parts.examples import load_examples
from nbmlm_fairseq.parts.settings import FitSettings
from nbmlm_fairseq.parts.stages import check_installed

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
    stages = stages_folder(out)
    check_installed(settings)
    if settings.teacher:
        check_can_be_taught(multi_label, bool(sources.unlabeled or sources.partly_labeled))
    check_folder(out, overwrite, saved.NAME)
    check_outside(sources.paths, out)
    check_outside(sources.paths, stages)
    check_outside([encoder for encoder in (settings.encoder, settings.sentence_encoder) if encoder], stages)
    if report:
        _check_report_folder(report, sources.paths, [out, stages], overwrite)

    reader = SourceReader(sources)
    inputs = _used_inputs(reader, settings, bool(report))
    examples, test = load_examples(inputs, sources.cleaning, sources.adapted, multi_label)
    fitted = fit_and_save(
        examples,
        test,
        settings,
        out,
        cleaning=sources.cleaning,
        columns=reader.train_columns,
        started=started,
        overwrite=overwrite,
        keep_stages=keep_stages,
    )
    if report:
        from nbmlm_fairseq.reports.fit_report import write_report  # imports matplotlib

        log.info("Writing the report")
        make_way(report, overwrite, _REPORT_MARKER)
        with new_folder(report, overwrite, _REPORT_MARKER) as folder:
            write_report(fitted, folder)
    return fitted.classifier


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
