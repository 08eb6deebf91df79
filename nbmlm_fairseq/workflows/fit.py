"""``nbmlm fit``: checks the destinations and reads a user's files, from which ``fit/run.py`` makes a classifier."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from nbmlm_fairseq.classifier import saved
from nbmlm_fairseq.corpus.corrections import read_corrections
from nbmlm_fairseq.corpus.lessons import check_can_be_taught
from nbmlm_fairseq.corpus.reader import locate, read
from nbmlm_fairseq.corpus.sources import SourceReader, Sources
from nbmlm_fairseq.corpus.splits import Split, SplitInput
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.files import check_folder, check_outside
from nbmlm_fairseq.fit.correct import corrected
from nbmlm_fairseq.fit.run import fit_and_save, stages_folder
from nbmlm_fairseq.parts import PARTS
from nbmlm_fairseq.parts.examples import load_examples
from nbmlm_fairseq.parts.settings import FitSettings
from nbmlm_fairseq.parts.stages import check_installed
from nbmlm_fairseq.reports.folder import check_report_folder, save_report

log = logging.getLogger(__name__)


def fit_files(
    sources: Sources,
    settings: FitSettings,
    out: Path,
    overwrite: bool = False,
    keep_stages: bool = False,
    report: Path | None = None,
    correction_files: Sequence[str] = (),
    out_of_scope: str | None = None,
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
    paths = [*sources.paths, *correction_files, *([out_of_scope] if out_of_scope else [])]
    for path in paths:
        locate(path)
    check_outside(paths, out)
    check_outside(paths, stages)
    check_outside([encoder for encoder in (settings.encoder, settings.sentence_encoder) if encoder], stages)
    if settings.cache:
        for folder in (out, stages, *([report] if report else [])):
            if Path(settings.cache).resolve().is_relative_to(folder.resolve()):
                raise NbmlmError(f"--cache {settings.cache} lies in {folder}, which will be replaced. Choose another.")
    if report:
        check_report_folder(report, paths, [out, stages], overwrite)

    reader = SourceReader(sources)
    corrections = [correction for path in correction_files for correction in read_corrections(path)]
    inputs = corrected(reader.inputs(), corrections, sources.cleaning, multi_label, settings.classes)
    settings = settings.after_corrections(corrections)
    inputs = _used_inputs(inputs, sources, settings, bool(report) or bool(corrections))
    examples, test = load_examples(inputs, sources.cleaning, sources.adapted, multi_label, class_names=settings.classes)
    if out_of_scope:
        strangers = read(
            out_of_scope, sources.options, labelled=False, lenient=True, train_columns=reader.train_columns
        )
        examples = examples.with_strangers((sources.cleaning(document.text) for document in strangers), out_of_scope)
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
        save_report(fitted, report, overwrite)
    return fitted.classifier


def _used_inputs(
    inputs: Iterable[SplitInput], sources: Sources, settings: FitSettings, labels_them: bool
) -> Iterator[SplitInput]:
    """Yield the inputs, but pass over unlabelled texts that nothing would train on, as they take long to read.

    They are of use all the same where a report suggests which to label, or corrections have labelled some.
    """
    for one in inputs:
        if one.split != Split.UNLABELED or settings.labels_unlabeled:
            yield one
        elif "unlabeled" not in sources.adapted:
            log.warning("%s is not used, because --adapt-on does not name unlabeled", one.name)
        elif not (settings.uses_unlabeled or labels_them):
            users = ", ".join(sorted(name for name, entry in PARTS.items() if entry.uses_unlabeled))
            log.warning("%s is not used, because only the methods %s learn from unlabelled texts", one.name, users)
        else:
            yield one
