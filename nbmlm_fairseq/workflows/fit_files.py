"""Users' files to a saved classifier, with its stages kept beside it until it is whole."""

from __future__ import annotations

import hashlib
import json
import logging
import shutil
import time
from dataclasses import asdict, replace
from itertools import chain
from pathlib import Path

import numpy as np

from nbmlm_fairseq.classifiers import saved
from nbmlm_fairseq.classifiers.examples import Examples, Texts
from nbmlm_fairseq.corpus.labels import Classes
from nbmlm_fairseq.corpus.splits import warn_of_overlap
from nbmlm_fairseq.evaluation.metrics import Scores
from nbmlm_fairseq.files import check_folder, check_outside, work_folder
from nbmlm_fairseq.progress import progress
from nbmlm_fairseq.workflows.finetune import encoder_identity
from nbmlm_fairseq.workflows.fit import FitSettings, fit, summary
from nbmlm_fairseq.workflows.staging import SPLITS, TEST, TRAIN, UNLABELED, VALID, SourceReader, Sources, class_index

log = logging.getLogger(__name__)


def fit_files(
    sources: Sources, settings: FitSettings, out: Path, overwrite: bool = False, keep_stages: bool = False
) -> saved.Classifier:
    started, stages = time.monotonic(), out.resolve().with_name(f"{out.resolve().name}.stages")
    check_folder(out, overwrite, saved.NAME)
    for folder in (out, stages):
        check_outside([source for _, source in sources.by_split()], folder)
    check_outside(filter(None, [settings.encoder]), stages)
    examples, test_texts, test_labels = read_examples(reader := SourceReader(sources), settings)
    with work_folder(stages, fingerprint(examples, settings, str(stages)), overwrite):  # its commands name the folder
        try:
            classifier = fit(examples, settings, stages, started)
            if test_texts:  # the model is final by now
                log.info("Scoring the test texts")
                predicted = classifier.probabilities(test_texts)[0].argmax(axis=1)
                classifier.about["test"] = summary(Scores.of(test_labels, predicted, len(examples.classes)))
            classifier.about["text_columns"] = reader.columns.text
            classifier = replace(classifier, cleaning=sources.cleaning)
            classifier.save(out, overwrite)
        except BaseException:
            if len(list(stages.iterdir())) > 1:
                log.info("The finished stages are in %s. The same command goes on from there", stages)
            else:
                shutil.rmtree(stages)
            raise
        if not keep_stages:
            shutil.rmtree(stages)
    return classifier


def read_examples(reader: SourceReader, settings: FitSettings) -> tuple[Examples, list[str], np.ndarray]:
    sources, classes = reader.sources, Classes()
    ids: list[str] = []
    texts: list[list[str]] = [[] for _ in SPLITS]
    labels: list[list[int]] = [[] for _ in SPLITS]
    for split, source in sources.by_split():
        if split == UNLABELED and ("unlabeled" not in sources.adapted or settings.parts == ["bon"]):
            log.warning("%s is not used: it takes the method dv or nb-mlm, and unlabeled in --adapt-on", source)
            continue
        with progress(f"Reading {SPLITS[split]}", "documents") as bar:
            for document in reader(split, source):
                texts[split].append(sources.cleaning(document.text))
                labels[split].append(class_index(classes, split, document))
                ids += [f"{SPLITS[split]}:{document.id}"] * (split in (TRAIN, VALID))
                bar.update()
        if split == TRAIN:
            names, final_index = classes.finish(source)
    for split in (VALID, TEST):
        warn_of_overlap(texts[split], SPLITS[split], texts[TRAIN], "the train split")
        if SPLITS[split] not in sources.adapted:
            warn_of_overlap(texts[split], SPLITS[split], texts[UNLABELED], "--unlabeled")
    adapted_test = texts[TEST] if "test" in sources.adapted else []
    labelled, indices = Texts(ids, texts[TRAIN] + texts[VALID]), final_index[labels[TRAIN] + labels[VALID]]
    examples = Examples(labelled, indices, names, len(texts[VALID]), texts[UNLABELED], adapted_test, sources.adapted)
    return examples, texts[TEST], final_index[np.array(labels[TEST], int)]


def fingerprint(examples: Examples, settings: FitSettings, more: object) -> str:
    """Of all that the stages depend on."""
    facts = [asdict(replace(settings, threads=0)), more, examples.classes, examples.given_dev, examples.adapt_on]
    facts += [examples.labels.tolist(), settings.encoder and encoder_identity(settings.encoder)]
    digest = hashlib.blake2b(json.dumps(facts).encode(), digest_size=16)
    for text in chain(examples.labelled.texts, examples.extra):
        digest.update(text.encode() + b"\0")
    return digest.hexdigest()
