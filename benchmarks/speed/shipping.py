"""The default model as it is shipped, beside that of the release 18a57b3 and SetFit's ONNX export of the same encoder.

few, all   Banking77, with 16 labels a class or with all: size, start, memory, speed, and our own ONNX export
explain    three words for each text, on Banking77 and rt-polarity: the time, and what removing them does
refit      a second fit with --cache and 50 corrections, on 3,000 texts of AG News

The models are kept in .cache/shipping, and are not fitted again. No test text is seen. SetFit needs `make .venv/peers`.
"""

import csv
import io
import shutil
import subprocess
import sys
import tarfile
import tempfile

import numpy as np
from common import CACHE, ROOT, chosen_names, hardware, markdown, measure, measure_script, megabytes_in, write_csv
from suite_sets import SETS, few_labels

RELEASE = "18a57b3"
FOLDER = CACHE / "shipping"
TRAINING_ROWS = {
    "few": ("banking77", lambda data: data.train[few_labels(data.train[:, 1], 16, seed=0)]),
    "all": ("banking77", lambda data: data.train),
    "rt-polarity": ("rt-polarity", lambda data: data.train[:1000]),
}


def code_of(who):
    """Return the variables under which a process runs that contender's code."""
    if who != RELEASE:
        return {}
    if not (FOLDER / RELEASE).exists():
        archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True, check=True).stdout
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(FOLDER / RELEASE, filter="data")
    return {"PYTHONPATH": str(FOLDER / RELEASE)}


def model_of(who, size):
    """Return the folder of a contender's model, and the file of its test texts."""
    name, rows_of = TRAINING_ROWS[size]
    data, model = SETS[name](), FOLDER / f"{who}-{size}"
    if not model.exists():
        train = write_csv("shipping/train.csv", rows_of(data))
        if who == "setfit":
            measure_script("shipped.py", "make-setfit", model, train)
        elif who == "export":
            measure("nbmlm", "convert", model_of("ours", size)[0], model, "--onnx", "--only", "sentence")
        else:
            measure("nbmlm", "fit", "--train", train, "--out", model, **code_of(who))
    return model, write_csv(f"shipping/{name}.csv", data.test)


def first_answer(who, model):
    """Return the middle one of three starts, each with empty caches."""
    one = write_csv("shipping/one.csv", [("Where is my card?", "")])
    starts = []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as empty:
            variables = {**code_of(who), "XDG_CACHE_HOME": empty, "NUMBA_CACHE_DIR": empty}
            if who in ("setfit", "export"):
                starts.append(measure_script("shipped.py", f"start-{who}", model, one, **variables))
            else:
                starts.append(measure("nbmlm", "predict", model, one, **variables))
    return sorted(starts)[1]


def run_serving(size):
    titles = {RELEASE: RELEASE, "ours": "ours", "export": "our export, of `sentence`", "setfit": "SetFit's export"}
    rows = []
    for who, title in titles.items():
        model, test = model_of(who, size)
        start = first_answer(who, model)
        serving = measure_script("shipped.py", f"serve-{who}", model, test, **code_of(who))
        figures = serving.record
        rows.append(
            [
                title,
                f"{megabytes_in(model):.0f}",
                f"{start.seconds:.2f}",
                f"{1000 * start.gigabytes:.0f} and {1000 * serving.gigabytes:.0f}",
                f"{figures['one']:.1f}",
                f"{figures['rate']:.0f}",
                f"{figures['accuracy']:.1f}",
            ]
        )
    header = [size, "MB on disk", "s to the first answer", "MB of memory, then and in service", "ms for one text"]
    print(markdown([*header, "texts a second", "accuracy"], rows))

    folder = FOLDER / f"alone-{size}"
    if not folder.exists():
        train = write_csv("shipping/train.csv", TRAINING_ROWS["few"][1](SETS["banking77"]()))
        measure("nbmlm", "fit", "--train", train, "--method", "sentence", "--strip-html", "--out", folder / "model")
        measure("nbmlm", "convert", folder / "model", folder / "onnx", "--onnx")
    gaps = measure_script("shipped.py", "compare", folder, test).record
    print(f"An export differs from predict by {gaps['short']:.1g}, and on long texts {gaps['long']:.1g}")


def run_explain():
    rows = []
    for size in ("few", "rt-polarity"):
        for who, count in ((RELEASE, 150), ("ours", 1600)):
            figures = measure_script("shipped.py", f"explain-{count}", *model_of(who, size), **code_of(who)).record
            times = f"{figures['explained'] / figures['plain']:.1f}"
            rows.append([TRAINING_ROWS[size][0], who, count, times, *(f"{figures[key]:.3f}" for key in ("all", "for"))])
    drops = ["drop in probability without the three", "without those that speak for the answer"]
    print(markdown(["data set", "model", "texts timed", "times a plain prediction", *drops], rows))


def run_refit():
    data = SETS["ag-news"]().train[:3000]
    shutil.rmtree(FOLDER / "features", ignore_errors=True)
    command = ["nbmlm", "fit", "--train", write_csv("shipping/train.csv", data), "--cache", FOLDER / "features"]
    command += ["--overwrite", "--out", FOLDER / "refit"]
    measure(*command, "--report", FOLDER / "report")
    with open(FOLDER / "report/held_out.csv", encoding="utf-8-sig", newline="") as file:
        mistakes = [row for row in csv.DictReader(file) if row["label"] != row["predicted"]]
    with open(FOLDER / "corrections.csv", "w", encoding="utf-8", newline="") as file:
        chosen = np.random.default_rng(0).permutation(mistakes)[:50]
        csv.writer(file).writerows([("id", "new_label"), *((row["id"], row["predicted"]) for row in chosen)])
    shutil.rmtree(FOLDER / "features")
    first = measure(*command)  # now with no report, and with its kernels compiled, as the second has them
    second = measure(*command, "--corrections", FOLDER / "corrections.csv")
    print(f"The first fit took {first}, and the second {second}: {second.seconds / first.seconds:.2f} of its time")


def main():
    runs = {"few": lambda: run_serving("few"), "all": lambda: run_serving("all"), "explain": run_explain}
    runs["refit"] = run_refit
    names = chosen_names(list(runs), __doc__) or list(runs)
    FOLDER.mkdir(parents=True, exist_ok=True)
    print(hardware())
    for name in names:
        runs[name]()
        sys.stdout.flush()


if __name__ == "__main__":
    main()
