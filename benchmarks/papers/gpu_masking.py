"""RoBERTa-base on IMDB with no adaptation, uniform masking and NB masking, from 32 labels and from all.

Each model is read at the blank. From 32 labels it stays frozen under a self-trained head, whose guesses also give the
Naive Bayes weights. From all labels it is fine-tuned. Every run of one kind has the same updates, as many as this card
does in a minute, so that the whole should take under 15. No review that is scored is trained on.
"""

import csv
import os
import shutil
import sys
import time
from argparse import ArgumentParser
from functools import partial
from pathlib import Path

import numpy as np
from common import (
    CACHE,
    SMALL_MODEL,
    hardware,
    imdb_slice,
    markdown,
    measure,
    note,
    read_records,
    read_review,
    write_records,
)
from suite_sets import few_labels

from nbmlm_fairseq.checkpoints.convert import to_transformers
from nbmlm_fairseq.corpus.lessons import surest_of_each_class
from nbmlm_fairseq.encoders.blanks import BlankEncoder
from nbmlm_fairseq.encoders.devices import describe_device, gpu_count
from nbmlm_fairseq.encoders.folder import StoredHead
from nbmlm_fairseq.encoders.speed import measure_adaptation
from nbmlm_fairseq.evaluation.kinds import softmax
from nbmlm_fairseq.parts.frozen.head import GuessLearner, Standardizer
from nbmlm_fairseq.pipeline.commands import as_overrides, training_command
from nbmlm_fairseq.pipeline.isolation import run_isolated
from nbmlm_fairseq.pipeline.schedule import brief_adaptation, finetuning_schedule
from nbmlm_fairseq.tokens.templates import BUILT_IN

WORK = CACHE / "masking"
CLASSES = np.array(["neg", "pos"])
TEMPLATE = BUILT_IN[0]
SECONDS_A_RUN = 60
A_CLASS = 16
MOST_GUESSED = 3000
MOST_SCORED = 10_000
MEAN_TOKENS = 260  # of a review, in a window of 512
TEMPERATURE = 0.1
C = 20.0


def reviews_in(folder, *parts):
    return [read_review(path) for part in parts for path in sorted((folder / part).glob("*.txt"))]


def sides(imdb, toy):
    """Return rows (text, label) to train on and to score, more texts without labels, and a name for those scored."""
    generator = np.random.default_rng(0)

    def shuffled(records):
        rows = np.array([(record["text"], record["label"]) for record in records], object)
        return rows[generator.permutation(len(rows))]

    if imdb:
        train, test = (shuffled(reviews_in(imdb, f"{side}/neg", f"{side}/pos")) for side in ("train", "test"))
        unlabeled, scored = list(shuffled(reviews_in(imdb, "train/unsup"))[:, 0]), "test reviews"
    else:
        rows = shuffled(read_records(imdb_slice()))
        test, train = np.split(rows, [len(rows) // 4])
        unlabeled, scored = [], "reviews that were held out of the bundle's slice of the train split"
    if toy:
        train, test, unlabeled = train[:200], test[:100], unlabeled[:100]
    trained_on = {*train[:, 0], *unlabeled}
    test = np.array([row for row in test if row[0] not in trained_on], object)  # IMDB repeats a few reviews
    return train, test[:MOST_SCORED], unlabeled, scored


def features_of(model, texts):
    encoder = BlankEncoder(str(model), TEMPLATE)
    return run_isolated("Reading", partial(encoder.run, encoder.framing.windows(texts).items))


def self_trained_logits(model, few, pool, test):
    """Return the logits for the ``pool`` and for the ``test`` rows of a head on the frozen model."""
    features = features_of(model, [*few[:, 0], *pool, *test[:, 0]])
    known = len(few) + len(pool)
    rows = Standardizer.of(features[:known], (1.0,))(features)
    targets = (few[:, 1:] == CLASSES).astype(float)
    head = GuessLearner(rows[: len(few)], targets, np.ones(len(few)), C, rows[len(few) : known]).self_trained()
    return head.logits(rows[len(few) : known]), head.logits(rows[known:])


def preprocess(name, model, labelled, unlabeled, *options):
    """``labelled`` loses a fifth to the dev split, which nothing here scores."""
    write_records(f"masking/{name}.jsonl", ({"text": text, "label": label} for text, label in labelled))
    sources = ["--train", WORK / f"{name}.jsonl"]
    if unlabeled:
        write_records(f"masking/{name}.unlabeled.jsonl", ({"text": text} for text in unlabeled))
        sources += ["--unlabeled", WORK / f"{name}.unlabeled.jsonl"]
    adapt_on = ["--adapt-on", "train,valid,unlabeled" if unlabeled else "train,valid"]
    measure("nbmlm", "preprocess", *sources, *adapt_on, "--tokenizer", model, "--destdir", WORK / name, *options)
    return WORK / name


def write_guesses(logits):
    """Write the surest guesses as a teacher's labels. A text's id is its row in the unlabelled file, from 1."""
    kept = surest_of_each_class(softmax(logits))
    with open(WORK / "guesses.csv", "w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("id", "label"), *zip(kept + 1, CLASSES[logits[kept].argmax(axis=1)], strict=True)])
    return WORK / "guesses.csv"


def trained(name, config, data, start, schedule, settings):
    """Train with the real command, and return the model's Transformers folder."""
    note(f"{name}: {schedule.updates} updates")
    settings = {
        **schedule.batch_and_rate(),
        "optimization.max_epoch": 0,
        "optimization.max_update": schedule.updates,
        "optimization.clip_norm": 1.0,
        "dataset.disable_validation": True,
        "checkpoint.no_save_optimizer_state": True,
        **settings,
    }
    save_dir = WORK / f"{name}.checkpoints"
    measure(
        *training_command(config, data=data, start=start, seed=1, save_dir=save_dir, overrides=as_overrides(settings))
    )
    to_transformers(save_dir / "checkpoint_last.pt", WORK / f"{name}.model")
    shutil.rmtree(save_dir)
    return WORK / f"{name}.model"


def accuracy(logits, test):
    return f"{100 * np.mean(CLASSES[logits.argmax(axis=1)] == test[:, 1]):.2f}"


def compare(model, imdb, toy):
    train, test, unlabeled, scored = sides(imdb, toy)
    few_rows = few_labels(train[:, 1], A_CLASS, seed=0)
    few, others = train[few_rows], [*np.delete(train[:, 0], few_rows), *unlabeled]
    pool = others[:MOST_GUESSED]
    guesses, unadapted_logits = self_trained_logits(model, few, pool, test)
    teacher = ["--teacher-labels", write_guesses(guesses), "--teacher-for", "weights"]
    few_data, all_data = preprocess("few", model, few, others, *teacher), preprocess("all", model, train, unlabeled)

    speed = run_isolated("Timing", partial(measure_adaptation, str(model), MEAN_TOKENS, 0))
    affordable = 64 if toy else SECONDS_A_RUN / speed.seconds_a_text
    adaptation = brief_adaptation(len(few) + len(others), affordable, speed.width)
    finetuning = finetuning_schedule(len(train), min(affordable / len(train), 4), speed.width)

    def adapted(name, data, masking):
        return trained(
            name, "tapt", data, model, adaptation, {"task.masking": masking, "task.nb_temperature": TEMPERATURE}
        )

    def from_few(start):
        return accuracy(self_trained_logits(start, few, pool, test)[1], test)

    def from_all(name, start):
        folder = trained(f"tuned-{name}", "finetune", all_data, start, finetuning, {"model.template": TEMPLATE})
        head = StoredHead.load(folder)
        return accuracy(features_of(folder, test[:, 0]) @ head.weights + head.bias, test)

    uniform = adapted("uniform", few_data, "uniform")  # it uses no label, so it serves both columns
    rows = [
        ["no adaptation", accuracy(unadapted_logits, test), from_all("none", model)],
        ["uniform masking", from_few(uniform), from_all("uniform", uniform)],
        ["NB masking", from_few(adapted("nb-few", few_data, "nb")), from_all("nb", adapted("nb-all", all_data, "nb"))],
    ]
    table = markdown(["accuracy", f"{len(few)} labels", f"{len(train):,} labels, less a fifth"], rows)
    return (
        f"{table}\n\nScored on {len(test):,} {scored}, never seen, with one seed. Adaptation took {adaptation.updates} "
        f"updates, or {adaptation.epochs:.2g} epochs, and fine-tuning {finetuning.updates}."
    )


def main():
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="the Markdown file to write")
    parser.add_argument("--roberta", type=Path, metavar="FOLDER", help="RoBERTa-base, as the hub has it")
    parser.add_argument("--imdb", type=Path, metavar="FOLDER", help="aclImdb (default: a slice of its train split)")
    parser.add_argument(
        "--rehearse", action="store_true", help="run at toy size on the CPU, by default with a small model"
    )
    args = parser.parse_args()
    if args.rehearse:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    elif not (args.roberta and gpu_count()):
        sys.exit("gpu_masking.py: error: this needs a GPU and --roberta FOLDER. Add --rehearse to try it on the CPU.")
    shutil.rmtree(WORK, ignore_errors=True)
    WORK.mkdir(parents=True)

    started = time.perf_counter()
    text = compare(args.roberta.resolve() if args.roberta else SMALL_MODEL, args.imdb, args.rehearse)
    text += f" It took {(time.perf_counter() - started) / 60:.1f} minutes on {describe_device()}, with {hardware()}.\n"
    if args.rehearse:
        text = f"**A rehearsal at toy size. These figures mean nothing.**\n\n{text}"
    print(text)
    args.file.write_text(text, "utf-8")


if __name__ == "__main__":
    main()
