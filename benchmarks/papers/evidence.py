"""NB masking, with a teacher and without, against uniform masking and no adaptation, where labels are few.

Each seed has its own draw of labels. Name some experiments, or none to run all and draw docs/gain.png.
After an interruption, run it again to go on.
"""

import json
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from common import CACHE, CORES, DISTILROBERTA, ROOT, SMALL_MODEL, chosen_names, markdown, measure, note
from few_labels import draw

from nbmlm_fairseq.evaluation.metrics import mean_and_deviation, mean_interval
from nbmlm_fairseq.reports import plots

SEEDS = (1, 2, 3)
TITLES = {
    "none": plots.NO_ADAPTATION,
    "uniform": "uniform",
    "nb": "nb, from the labels",
    "nb+teacher-weights": "nb, from a teacher's labels",
}
SHARED_OPTIONS = (
    "--adapt-on unlabeled --strip-html --temperature 0.1 --seeds 1"
    " --adapt task.tokens_per_sample=128 --adapt dataset.batch_size=32 --adapt optimization.update_freq=[1]"
    " --finetune task.max_positions=128 --finetune optimization.update_freq=[1]"
)


class Experiment(NamedTuple):
    data: str
    a_class: int  # labels to train on
    dev_a_class: int  # more labels, which choose the epoch of fine-tuning
    teacher: str
    options: str
    most_unlabeled: int | None = None


def finetuning(epochs, batch, rate):
    settings = (f"optimization.max_epoch={epochs}", f"dataset.batch_size={batch}", f"optimization.lr=[{rate}]")
    return " ".join(f"--finetune {setting}" for setting in settings)


SMALL = f"--encoder {SMALL_MODEL} --adapt optimization.lr=[6e-4]"
LARGER = f"--encoder {DISTILROBERTA} --adapt optimization.lr=[1e-4]"
# One pass over 16,000 reviews, in 500 updates.
ON_IMDB = f"--encoder {SMALL_MODEL} --adapt optimization.lr=[2e-3] --holdout 200"
EXPERIMENTS = {
    "imdb-200": Experiment("imdb", 100, 100, "dv", f"{ON_IMDB} --checkpoints 1 {finetuning(10, 16, 6e-4)}", 16_200),
    "imdb-2000": Experiment("imdb", 1000, 250, "dv", f"{ON_IMDB} --checkpoints 4 {finetuning(3, 32, 6e-4)}", 16_200),
    "ag-news": Experiment(
        "ag-news", 16, 16, "auto", f"{SMALL} --steps 250 --checkpoints 1 {finetuning(15, 8, 6e-4)}", 4000
    ),
    "uci": Experiment("uci", 16, 16, "auto", f"{LARGER} --steps 45 --checkpoints 1 {finetuning(6, 4, 1e-4)}"),
}


def compared(name, seed):
    """Run ``nbmlm compare`` on one core, unless it has finished. Return each arm's test accuracy by its step."""
    experiment = EXPERIMENTS[name]
    out = f"evidence-{name}-{seed}"
    options = f"{SHARED_OPTIONS} {experiment.options} --teacher {experiment.teacher} --teacher-for weights".split()
    if not (CACHE / out / "report.json").exists():
        data = draw(experiment.data, experiment.a_class, experiment.dev_a_class, seed, experiment.most_unlabeled)
        files = [word for flag_and_file in data.write(out).items() for word in flag_and_file]
        run = measure("nbmlm", "compare", *files, *options, "--seed", seed, "--out", out, OMP_NUM_THREADS="1")
        note(f"{out}: {run}")
    schemes = json.loads((CACHE / out / "report.json").read_text())["schemes"]
    return {arm: {point["step"]: point["mean"] for point in own["test"]["curve"]} for arm, own in schemes.items()}


def at_the_end(curve):
    return curve[max(curve)]


def gain(runs, arm, baseline):
    """Spell an arm's mean gain in points, with Student's interval over the seeds."""
    gains = [100 * (at_the_end(run[arm]) - at_the_end(run[baseline])) for run in runs]
    interval = mean_interval(gains)
    return f"{np.mean(gains):+.2f}" + (f" ({interval[0]:+.2f} to {interval[1]:+.2f})" if interval else "")


def final_table(runs):
    rows = []
    for arm, title in TITLES.items():
        accuracies = [100 * at_the_end(run[arm]) for run in runs]
        by_seed = ", ".join(f"{accuracy:.2f}" for accuracy in accuracies)
        rows.append(
            (title, f"{np.mean(accuracies):.2f}", by_seed, "" if arm == "uniform" else gain(runs, arm, "uniform"))
        )
    return markdown(("masking", "test accuracy", "by seed", "gain over uniform (95% interval)"), rows)


def curves_of(runs):
    """Return each arm's points, as the report's plot takes them."""
    curves = {}
    for arm, title in TITLES.items():
        by_step = {step: mean_and_deviation([run[arm][step] for run in runs]) for step in runs[0][arm]}
        curves[title] = [{"step": step, "mean": mean, "deviation": spread} for step, (mean, spread) in by_step.items()]
    return curves


def steps_table(curves):
    steps = [point["step"] for point in curves["uniform"]]
    rows = []
    for title, curve in curves.items():
        if title != plots.NO_ADAPTATION:
            cells = [f"{100 * point['mean']:.2f} ± {100 * point['deviation']:.2f}" for point in curve]
            reached = (point["step"] for point in curve if point["mean"] >= curves["uniform"][-1]["mean"])
            rows.append((title, *cells, next(reached, "never")))
    return markdown(("masking", *(f"{step} steps" for step in steps), "reaches uniform's end at"), rows)


def draw_gain(runs_by_experiment):
    """Draw the README's picture."""
    panels = {"200 labels: IMDB test": "imdb-200", "2,000 labels: IMDB test": "imdb-2000"}
    figure = plots.step_curves({title: curves_of(runs_by_experiment[name]) for title, name in panels.items()})
    plots.save_figure(figure, ROOT / "docs/gain.png", overwrite=True)


def main():
    names = chosen_names(EXPERIMENTS, __doc__) or list(EXPERIMENTS)
    CACHE.mkdir(exist_ok=True)
    with ThreadPoolExecutor(CORES) as pool:
        futures = {name: [pool.submit(compared, name, seed) for seed in SEEDS] for name in names}
        runs_by_experiment = {name: [future.result() for future in own] for name, own in futures.items()}
    for name, runs in runs_by_experiment.items():
        print(f"\n{name}\n{final_table(runs)}")
        print(f"The teacher's own gain: {gain(runs, 'nb+teacher-weights', 'nb')}")
        if len(runs[0]["uniform"]) > 1:
            print(steps_table(curves_of(runs)))
    if {"imdb-200", "imdb-2000"} <= set(names):
        draw_gain(runs_by_experiment)


if __name__ == "__main__":
    main()
