"""Document vectors against gensim and fastText, and how they scale. speed.py runs this."""

import json
import re
import sys

import numpy as np
from common import CACHE, ROOT, imdb, imdb_directory, markdown, measure, memory_bandwidth

FIGURES = (("accuracy", 2), ("seconds", 0), ("gigabytes", 1))  # with their decimals
ALL_TEXTS = ["--adapt-on", "train,valid,test,unlabeled"]


def run(script, *arguments):
    done = measure(sys.executable, ROOT / "benchmarks" / script, *arguments)
    print(done.output.splitlines()[-1], file=sys.stderr, flush=True)
    return json.loads(done.output.splitlines()[-1])


def pairs():
    found, bandwidth = run("vector_epoch.py", imdb_directory("imdb-ngrams", "--ngrams", 3)), memory_bandwidth()
    slowest, peer = min(found["kernel"]), max(found["gensim"])
    rows = [
        (name, ", ".join(f"{rate / 1e6:.2f}" for rate in found[key]), f"{min(found[key]) / peer:.1f}")
        for key, name in (("kernel", "our kernel"), ("torch", "ours through torch"), ("gensim", "gensim's PV-DBOW"))
    ]
    traffic = slowest * found["bytes_a_pair"] / 1e9
    return (
        f"{markdown(('', 'million positive pairs a second', 'the slower, over the faster of gensim'), rows)}\n\n"
        f"The kernel reads and writes {traffic:.1f} GB of n-gram rows a second, which is {traffic / bandwidth:.0%} of "
        f"the {bandwidth:.1f} that a sequential pass reaches; frequent rows come from the cache. Inference takes "
        f"{found['inferred']:,.0f} reviews a second, {found['inferred'] / found['gensim_inferred']:.0f} times as many "
        "as gensim's `infer_vector` at 5 epochs."
    )


def fitted(*options):
    """From the raw files to predictions."""
    train, test = imdb() / "train", imdb() / "test"
    fitting = measure("nbmlm", "fit", "--train", train, "--out", "speed-model", "--overwrite", *options)
    predicting = measure("nbmlm", "predict", "speed-model", test, "--out", "speed.csv", "--overwrite")
    report = measure("nbmlm", "evaluate", "speed.csv", "--gold", test, "--json").output
    accuracy = 100 * json.loads(report[report.index("{") :])["accuracy"]
    print(options, fitting, predicting, accuracy, file=sys.stderr, flush=True)
    return accuracy, fitting, predicting


def accuracy():
    more = ["--unlabeled", imdb() / "train/unsup", "--test", imdb() / "test", *ALL_TEXTS]
    rows = []

    def ours(name, seen, *options):
        score, fitting, predicting = fitted(*options)
        seconds, memory = fitting.seconds + predicting.seconds, max(fitting.gigabytes, predicting.gigabytes)
        rows.append((name, seen, f"{score:.2f}", f"{seconds:.0f}", f"{memory:.1f}"))

    def peer(key, name, seen):
        best = run("peers.py", key, imdb())
        rows.append((f"{name}: {best['settings']}", seen, *(f"{best[k]:.{n}f}" for k, n in FIGURES)))

    peer("gensim", "gensim", "seen")
    ours("`fit --method dv --epochs 5`", "never seen", "--method", "dv", "--epochs", 5)
    ours("`fit --method bon`", "never seen", "--method", "bon")
    peer("scikit-learn", "scikit-learn", "never seen")
    ours("`fit --epochs 25`, on all texts", "seen", "--epochs", 25, *more)
    return markdown(("", "test texts", "IMDB test accuracy", "seconds", "peak GB"), rows)


def against_fasttext():
    rows = [
        (f"{name}: {trial['settings']}", *(f"{trial[key]:.{decimals}f}" for key, decimals in FIGURES))
        for key, name in (("ours", "`DocumentVectorizer`"), ("fasttext", "fastText"), ("ours", "`DocumentVectorizer`"))
        for trial in run("peers.py", key, imdb())["all"]
    ]
    return markdown(("test texts never seen", "IMDB test accuracy", "seconds", "peak GB"), rows)


def scaling():
    """A seeded tenth of IMDB's reviews, and all of them. A tenth of either has labels."""
    paths = sorted(imdb().glob("*/*/*.txt"))
    paths = [paths[i] for i in np.random.default_rng(0).permutation(len(paths))]
    labelled = [path for path in paths if re.search("train.(pos|neg)", str(path.parent))]
    steps = {}
    for size in (len(paths) // 10, len(paths)):
        own = set(labelled[: size // 10])
        rest = [path for path in paths if path not in own][: size - len(own)]
        for name, some in (("labelled", sorted(own)), ("rest", rest), ("all", [*sorted(own), *rest])):
            with open(CACHE / f"scale-{name}.jsonl", "w", encoding="utf-8") as file:
                records = ({"text": path.read_text("utf-8"), "label": path.parent.name} for path in some)
                file.writelines(json.dumps(record) + "\n" for record in records)
        data = ["--train", "scale-labelled.jsonl", "--unlabeled", "scale-rest.jsonl", "--overwrite"]
        commands = {
            "preprocess --tokenizer": [
                "preprocess",
                *data,
                "--tokenizer",
                "FacebookAI/roberta-base",
                "--destdir=scale",
            ],
            "preprocess --ngrams 3": ["preprocess", *data, "--ngrams", 3, "--destdir=scale"],
            "fit --epochs 10": ["fit", *data, "--epochs", 10, "--out", f"scale-model-{size}"],
            # The same model at both sizes.
            "predict": [
                "predict",
                f"scale-model-{len(paths) // 10}",
                "scale-all.jsonl",
                "--out=scale.csv",
                "--overwrite",
            ],
        }
        for name, command in commands.items():
            steps.setdefault(name, []).append(measure("nbmlm", *command))
            print(size, name, steps[name][-1], file=sys.stderr, flush=True)
    rows = [
        (f"`{name}`", a, b, f"{b.seconds / a.seconds:.1f}", f"{b.gigabytes / a.gigabytes:.1f}")
        for name, (a, b) in steps.items()
    ]
    return markdown(("", "10,000 reviews", "100,000 reviews", "time ratio", "memory ratio"), rows)
