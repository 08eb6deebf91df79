"""Document vectors against gensim and fastText, and how the commands scale. speed.py imports this.

Each public function runs one benchmark, and returns its section of docs/speed.md.
"""

import json
from collections import defaultdict
from functools import partial

import numpy as np
from common import (
    ROBERTA,
    imdb,
    imdb_ngrams,
    markdown,
    measure,
    measure_script,
    memory_bandwidth,
    note,
    read_review,
    write_records,
)
from fit_speed import fit_and_predict

SCORE_HEADINGS = ("IMDB test accuracy", "seconds", "peak GB")


def pairs():
    found = _printed_by("vector_epoch.py", imdb_ngrams())
    bandwidth = memory_bandwidth()
    gensims_best = max(found["gensim"])
    rows = []
    for key, name in (("kernel", "our kernel"), ("torch", "ours through torch"), ("gensim", "gensim's PV-DBOW")):
        rates = ", ".join(f"{rate / 1e6:.2f}" for rate in found[key])
        rows.append((name, rates, f"{min(found[key]) / gensims_best:.1f}"))
    header = ("trained by", "million positive pairs a second, turns 1 and 2", "times gensim's speed")
    traffic = min(found["kernel"]) * found["bytes_a_pair"] / 1e9
    times_gensim = found["inferred"] / found["gensim_inferred"]
    return (
        f"{markdown(header, rows)}\n\n"
        f"The kernel reads and writes {traffic:.1f} GB of n-gram rows a second. That is {traffic / bandwidth:.0%} of "
        f"the {bandwidth:.1f} GB that a sequential pass over memory reaches, and frequent rows come from the cache.\n"
        f"Inference embeds {found['inferred']:,.0f} reviews a second, {times_gensim:.0f} times as many as gensim's "
        "`infer_vector` at 5 epochs."
    )


def pairs_on_gpu(data):
    found = _printed_by("vector_epoch.py", data)
    on_gpu = max(found["torch"])
    times_kernel = on_gpu / max(found["kernel"])
    return (
        f"On {found['documents']:,} reviews, vectors train through torch at {on_gpu / 1e6:.2f} million pairs a second, "
        f"{times_kernel:.2f} times the speed of the kernel on every core."
    )


def accuracy():
    rows = [
        _peers_row("gensim", "seen"),
        _our_row("`fit --method dv --epochs 5`", "never seen", "--method", "dv", "--epochs", 5),
        _peers_row("scikit-learn", "never seen"),
    ]
    return markdown(("method", "test texts", *SCORE_HEADINGS), rows)


def against_fasttext():
    """``bon`` runs on both sides of fastText, as the machine's speed drifts."""

    def trials_of(contender, name):
        for trial in _printed_by("peers.py", contender, imdb())["all"]:
            cells = _score_cells(trial["accuracy"], trial["seconds"], trial["gigabytes"])
            yield (f"{name}: {trial['settings']}", "never seen", *cells)

    bon = partial(_our_row, "`fit --method bon`", "never seen", "--method", "bon")
    rows = [bon(), *trials_of("fasttext", "fastText"), bon(), *trials_of("ours", "`DocumentVectorizer`")]
    return markdown(("method", "test texts", *SCORE_HEADINGS), rows)


def scaling():
    """Time each command on a seeded tenth of IMDB's reviews, and on all of them."""
    paths = sorted(imdb().glob("*/*/*.txt"))
    paths = [paths[i] for i in np.random.default_rng(0).permutation(len(paths))]
    tenth = len(paths) // 10
    data = ["--train", "scale-labelled.jsonl", "--unlabeled", "scale-rest.jsonl"]
    runs = defaultdict(list)
    for size in (tenth, len(paths)):
        _write_scaling_files(paths, size)
        commands = {
            "preprocess --tokenizer": ["preprocess", *data, "--tokenizer", ROBERTA, "--destdir", "scale"],
            "preprocess --ngrams 3": ["preprocess", *data, "--ngrams", 3, "--destdir", "scale"],
            "fit --method dv+bon --epochs 10": [
                "fit",
                *data,
                "--method",
                "dv+bon",
                "--epochs",
                10,
                "--out",
                f"scale-model-{size}",
            ],
            # The smaller model predicts at both sizes.
            "predict": ["predict", f"scale-model-{tenth}", "scale-all.jsonl", "--out", "scale.csv"],
        }
        for name, command in commands.items():
            run = measure("nbmlm", *command, "--overwrite")
            runs[name].append(run)
            note(f"{name}, on {size:,} reviews: {run}")
    rows = []
    for name, (small, large) in runs.items():
        times_as_long = f"{large.seconds / small.seconds:.1f}"
        times_the_memory = f"{large.gigabytes / small.gigabytes:.1f}"
        rows.append((f"`{name}`", small, large, times_as_long, times_the_memory))
    return markdown(("command", "10,000 reviews", "100,000 reviews", "times as long", "times the memory"), rows)


def _write_scaling_files(paths, size):
    """Write ``size`` reviews, of which a tenth have labels: those, the rest, and all together."""
    labelled_folders = (imdb() / "train/pos", imdb() / "train/neg")
    with_labels = [path for path in paths if path.parent in labelled_folders]
    chosen = set(with_labels[: size // 10])
    labelled = sorted(chosen)
    rest = [path for path in paths if path not in chosen][: size - len(labelled)]
    write_records("scale-labelled.jsonl", map(read_review, labelled))
    write_records("scale-rest.jsonl", map(read_review, rest))
    write_records("scale-all.jsonl", map(read_review, labelled + rest))


def _printed_by(script, *arguments):
    """Run a script, and return the JSON of its last line."""
    record = measure_script(script, *arguments).record
    note(json.dumps(record))
    return record


def _score_cells(accuracy, seconds, gigabytes):
    return f"{accuracy:.2f}", f"{seconds:.0f}", f"{gigabytes:.1f}"


def _peers_row(peer, test_texts):
    best = _printed_by("peers.py", peer, imdb())
    cells = _score_cells(best["accuracy"], best["seconds"], best["gigabytes"])
    return (f"{peer}: {best['settings']}", test_texts, *cells)


def _our_row(name, test_texts, *options):
    """Go from the raw files to predictions, with those options of ``nbmlm fit``."""
    ours = fit_and_predict(imdb() / "test", "--train", imdb() / "train", *options)
    return (name, test_texts, *_score_cells(ours.accuracy, ours.seconds, ours.gigabytes))
