"""Users' files to a saved classifier, with its stages kept beside it until it is whole."""

from __future__ import annotations

import hashlib
import json
import logging
import shutil
import time
from collections.abc import Sequence
from dataclasses import asdict, replace
from itertools import chain
from pathlib import Path

import numpy as np

from nbmlm_fairseq.classifiers import saved
from nbmlm_fairseq.classifiers.examples import Examples, Texts
from nbmlm_fairseq.corpus.labels import Classes
from nbmlm_fairseq.corpus.reader import read
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.evaluation.metrics import Scores
from nbmlm_fairseq.files import check_folder, check_outside
from nbmlm_fairseq.progress import progress
from nbmlm_fairseq.workflows.fit import FitSettings, fit, summary
from nbmlm_fairseq.workflows.staging import SPLITS, TEST, TRAIN, UNLABELED, VALID, Sources, class_index

log = logging.getLogger(__name__)

_MARKER = "fingerprint"


def fit_files(
    sources: Sources, settings: FitSettings, out: Path, overwrite: bool = False, keep_stages: bool = False
) -> saved.Classifier:
    started, stages = time.monotonic(), out.resolve().with_name(f"{out.resolve().name}.stages")
    check_folder(out, overwrite, saved.NAME)
    for folder in (out, stages):
        check_outside([source for _, source in sources.by_split()], folder)
    check_outside(filter(None, [settings.encoder]), stages)
    examples, test_texts, test_labels = _read(sources, settings)
    _open_stages(stages, _fingerprint(examples, settings, stages), overwrite)
    try:
        classifier = fit(examples, settings, stages, started)
    except BaseException:
        if len(list(stages.iterdir())) > 1:
            log.info("The finished stages are in %s. The same command goes on from there", stages)
        else:
            shutil.rmtree(stages)
        raise
    if test_texts:  # the model is final by now
        log.info("Scoring the test texts")
        predicted = classifier.probabilities(test_texts)[0].argmax(axis=1)
        classifier.about["test"] = summary(Scores.of(test_labels, predicted, len(examples.classes)))
    classifier.about["text_columns"] = sources.options.text_columns
    classifier = replace(classifier, cleaning=sources.cleaning)
    classifier.save(out, overwrite)
    if not keep_stages:
        shutil.rmtree(stages)
    return classifier


def _read(sources: Sources, settings: FitSettings) -> tuple[Examples, list[str], np.ndarray]:
    classes = Classes()
    ids: list[str] = []
    texts: list[list[str]] = [[] for _ in SPLITS]
    labels: list[list[int]] = [[] for _ in SPLITS]
    for split, source in sources.by_split():
        if split == UNLABELED and ("unlabeled" not in sources.adapted or settings.parts == ["bon"]):
            log.warning("%s is not used: it takes the method dv or nb-mlm, and unlabeled in --adapt-on", source)
            continue
        with progress(f"Reading {SPLITS[split]}", "documents") as bar:
            for document in read(source, sources.options, labelled=split != UNLABELED, not_classes=sources.unlabeled):
                texts[split].append(sources.cleaning(document.text))
                labels[split].append(class_index(classes, split, document))
                ids += [f"{SPLITS[split]}:{document.id}"] * (split in (TRAIN, VALID))
                bar.update()
        if split == TRAIN:
            names, final_index = classes.finish(source)
    _warn_of_overlap(texts, sources.adapted)
    adapted_test = texts[TEST] if "test" in sources.adapted else []
    labelled, indices = Texts(ids, texts[TRAIN] + texts[VALID]), final_index[labels[TRAIN] + labels[VALID]]
    examples = Examples(labelled, indices, names, len(texts[VALID]), texts[UNLABELED], adapted_test, sources.adapted)
    return examples, texts[TEST], final_index[np.array(labels[TEST], int)]


def _warn_of_overlap(texts: list[list[str]], adapted: Sequence[str]) -> None:
    seen = {"the train split": set(texts[TRAIN])} | (
        {} if "test" in adapted else {"--unlabeled": set(texts[UNLABELED])}
    )
    for split in (VALID, TEST):
        for place, known in seen.items():
            if repeated := sum(text in known for text in texts[split]):
                log.warning(
                    "%s of the %s texts are in %s too, so they were seen", f"{repeated:,}", SPLITS[split], place
                )


def _fingerprint(examples: Examples, settings: FitSettings, stages: Path) -> str:
    """Of all that the stages depend on. Their commands name their folder."""
    facts = [asdict(replace(settings, threads=0)), str(stages), examples.classes, examples.given_dev, examples.adapt_on]
    encoder = [Path(settings.encoder), *sorted(Path(settings.encoder).glob("*"))] if settings.encoder else []
    facts += [examples.labels.tolist(), [path.stat().st_mtime_ns for path in encoder if path.is_file()]]
    fingerprint = hashlib.blake2b(json.dumps(facts).encode(), digest_size=16)
    for text in chain(examples.labelled.texts, examples.extra):
        fingerprint.update(text.encode() + b"\0")
    return fingerprint.hexdigest()


def _open_stages(folder: Path, fingerprint: str, overwrite: bool) -> None:
    marker = folder / _MARKER
    if marker.is_file() and marker.read_text() == fingerprint:
        log.info("Going on from the stages in %s", folder)
        return
    if marker.is_file():
        if not overwrite and len(list(folder.iterdir())) > 1:
            raise NbmlmError(
                f"{folder} holds stages of other data or settings. Repeat that command to go on from them, or pass "
                "--overwrite to start again."
            )
        shutil.rmtree(folder)
    elif folder.exists():
        raise NbmlmError(f"{folder} is in the way: the stages would go there. Move it, or choose another --out.")
    folder.mkdir(parents=True)
    marker.write_text(fingerprint)
