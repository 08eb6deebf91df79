"""Ours against the peers, in turn. Each benchmark rewrites its own section of docs/speed.md.

By default it runs all but gpu.
"""

import os
import sys
from functools import partial

import fit_speed
import gpu_speed
import masked_speed
import vector_speed
from common import (
    CACHE,
    DISTILROBERTA,
    ROOT,
    SMALL_MODEL,
    TABLE_MARK,
    chosen_names,
    hardware,
    measure_script,
)

PAGE = ROOT / "docs/speed.md"


def table_printed_by(script):
    _, _, table = measure_script(script).output.partition(TABLE_MARK)
    return table.strip()


# By the name of its section, the function that runs a benchmark and returns the section's text.
CPU_BENCHMARKS = {
    "distilroberta": partial(masked_speed.table, DISTILROBERTA, batch=8, accumulated=2, batches=4),
    "small": partial(masked_speed.table, SMALL_MODEL, batch=16, accumulated=1, batches=8),
    "masking": partial(table_printed_by, "masking.py"),
    "classify": partial(table_printed_by, "classify_speed.py"),
    "pairs": vector_speed.pairs,
    "accuracy": vector_speed.accuracy,
    "fasttext": vector_speed.against_fasttext,
    "scaling": vector_speed.scaling,
    "classes": fit_speed.many_classes,
}


def publish(name, text, machine):
    """Print a section, and put it between the page's comments ``<!-- name -->`` and ``<!-- end -->``."""
    text = f"{text}\n\nMeasured on {machine}.\n"
    print(f"\n{name}\n{text}", flush=True)
    page = PAGE.read_text("utf-8")
    opening = f"<!-- {name} -->\n"
    start = page.index(opening) + len(opening)
    stop = page.index("<!-- end -->", start)
    PAGE.write_text(page[:start] + text + page[stop:], "utf-8")


def run_on_gpu():
    gpu_speed.hide_other_cards()
    card = gpu_speed.find_card()
    if card is None:
        print("Skipped the GPU benchmarks: they need a CUDA GPU, and torch finds none.")
        return
    sections = [gpu_speed.section(name, card, gpu_speed.FULL) for name in gpu_speed.SECTIONS]
    publish("gpu", "\n\n".join(section.text for section in sections), gpu_speed.machine(card))
    if not all(section.complete for section in sections):
        sys.exit(gpu_speed.INCOMPLETE)


def main():
    names = chosen_names([*CPU_BENCHMARKS, "gpu"], __doc__) or list(CPU_BENCHMARKS)
    CACHE.mkdir(exist_ok=True)
    if names == ["gpu"]:
        run_on_gpu()
    elif "gpu" in names:
        sys.exit("The other benchmarks hide the GPU, so run gpu alone.")
    else:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        for name in names:
            publish(name, CPU_BENCHMARKS[name](), hardware())


if __name__ == "__main__":
    main()
