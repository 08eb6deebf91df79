"""The whole of a fit, in order: teach or guess, plan, make features, tune, mix, finish, set the scope, save."""

from __future__ import annotations

import hashlib
import json
import logging
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path

from nbmlm_fairseq.classifier import saved
from nbmlm_fairseq.corpus.cleaning import Cleaning
from nbmlm_fairseq.corpus.documents import ColumnNames
from nbmlm_fairseq.encoders.folder import encoder_identity
from nbmlm_fairseq.files import delete_work_folder, make_way, work_folder
from nbmlm_fairseq.fit.finish import Fitted, finish, settle_answers
from nbmlm_fairseq.fit.guess import guess
from nbmlm_fairseq.fit.large import with_large_models
from nbmlm_fairseq.fit.mix import after_any_challenge, after_sharing_guesses, mix
from nbmlm_fairseq.fit.plan import context_of, make_plan, tell_of_tuning, tuned_on
from nbmlm_fairseq.fit.record import record_fit, record_test, warn_of_poor_result
from nbmlm_fairseq.fit.scope import with_scope
from nbmlm_fairseq.fit.teach import teach
from nbmlm_fairseq.fit.tune import tune
from nbmlm_fairseq.parts.examples import Examples, TestSplit
from nbmlm_fairseq.parts.settings import FitSettings

log = logging.getLogger(__name__)


def fit_classifier(
    examples: Examples, settings: FitSettings, folder: Path, started: float, test_texts: Sequence[str] = ()
) -> Fitted:
    """Fit a classifier. ``folder`` keeps finished stages, and a budget counts from ``started``."""
    true_labels = len(examples.labels) - examples.given_dev
    if settings.teacher:
        examples = teach(examples, settings, folder / "teacher", started, test_texts, fit=fit_classifier)
    elif settings.classes:
        examples = guess(examples, settings, test_texts)
    if examples.lessons and not settings.minutes:  # auto's usual minutes are the student's own
        started = time.monotonic()

    context = context_of(examples, settings, folder)
    context = with_large_models(context)  # only for auto, where it can afford them
    plan = make_plan(context, started)
    tell_of_tuning(context)
    fitted = Fitted.with_no_part(plan.context)
    for names in plan.rounds:  # the quick parts together, and then any slow ones on top of them
        parts = plan.make_features(names)
        tuned = tune(plan.context, parts, earlier=fitted.logits)
        mixed = mix(tuned)
        mixed = after_sharing_guesses(mixed)
        mixed = after_any_challenge(mixed)  # this is where an encoder is fine-tuned
        fitted = finish(fitted, mixed)
    fitted = settle_answers(fitted)
    if settings.abstain:
        fitted = with_scope(fitted)

    record_fit(fitted, settings, tuned_on(context), true_labels)
    warn_of_poor_result(fitted, started)
    return fitted


def fit_and_save(
    examples: Examples,
    test: TestSplit,
    settings: FitSettings,
    out: Path,
    *,
    cleaning: Cleaning,
    columns: ColumnNames,
    started: float,
    overwrite: bool,
    keep_stages: bool,
) -> Fitted:
    """Fit, score the test split, and save. The stages are kept beside ``out`` until the model is whole."""
    stages = stages_folder(out)
    identity = fingerprint(examples, settings, str(stages))  # a checkpoint cannot be resumed from elsewhere
    with work_folder(stages, identity, overwrite), _kept_after_a_failure(stages):
        fitted = fit_classifier(examples, settings, stages, started, test.texts)
        fitted = record_test(fitted, examples, test)  # the model is final by now
        fitted.classifier.about.update(text_columns=columns.text, id_column=columns.id)
        make_way(out, overwrite, saved.NAME)
        replace(fitted.classifier, cleaning=cleaning).save(out, overwrite)  # the texts so far were cleaned on loading
        if not keep_stages:
            delete_work_folder(stages)
    return fitted


def stages_folder(out: Path) -> Path:
    return out.resolve().with_name(f"{out.resolve().name}.stages")


def fingerprint(examples: Examples, settings: FitSettings, more: object) -> str:
    """Return a digest of all that a fit's unfinished work depends on, so that only the same fit goes on from it."""
    facts = [
        replace(settings, threads=0).as_record(),
        more,
        examples.classes,
        examples.given_dev,
        examples.adapt_on,
        examples.labels.tolist(),
        None if examples.groups is None else examples.groups.tolist(),
        [encoder_identity(encoder) for encoder in (settings.encoder, settings.sentence_encoder) if encoder],
    ]
    digest = hashlib.blake2b(json.dumps(facts).encode(), digest_size=16)
    for text in chain(examples.labelled.texts, examples.unlabeled, examples.test):
        digest.update(text.encode() + b"\0")
    return digest.hexdigest()


@contextmanager
def _kept_after_a_failure(folder: Path) -> Iterator[None]:
    """Tell the user how to go on from finished work. A folder that holds none is deleted."""
    try:
        yield
    except BaseException:
        holds_work = any(path.is_file() and path.name != "fingerprint" for path in folder.rglob("*"))
        if holds_work:
            log.info("The finished stages are in %s. The same command goes on from there", folder)
        else:
            shutil.rmtree(folder)
        raise
