"""Ours against the peers on IMDB, in turn. It rewrites each part's table in docs/speed.md.

Usage: speed.py [PART...], by default all but gpu.
"""

import os
import re
import sys

import masked_speed
import vector_speed
from common import CACHE, ROOT, hardware, imdb_directory, measure

PAGE = ROOT / "docs/speed.md"


def printed_by(script):
    return measure(sys.executable, ROOT / "benchmarks" / script).output.partition("RESULT\n")[2].strip()


def on_gpu():
    tables = [masked_speed.table("FacebookAI/roberta-base", 32, 4, 400, precision) for precision in ("fp16", "bf16")]
    found = vector_speed.run("vector_epoch.py", imdb_directory("imdb-ngrams", "--ngrams", 3))
    ours, kernel = (max(found[key]) / 1e6 for key in ("torch", "kernel"))
    return "\n\n".join(
        [*tables, f"Vectors: {ours:.1f} million pairs a second, {ours / kernel:.1f} times the kernel's."]
    )


PARTS = {
    "distilroberta": lambda: masked_speed.table("distilbert/distilroberta-base", 8, 2, 4),
    "small": lambda: masked_speed.table("google/bert_uncased_L-2_H-128_A-2", 16, 1, 8),
    "masking": lambda: printed_by("masking.py"),
    "classify": lambda: printed_by("classify_speed.py"),
    "pairs": vector_speed.pairs,
    "accuracy": vector_speed.accuracy,
    "fasttext": vector_speed.against_fasttext,
    "scaling": vector_speed.scaling,
    "gpu": on_gpu,
}

if unknown := set(sys.argv[1:]) - set(PARTS):
    sys.exit(f"There is no part {unknown.pop()}. Choose from {', '.join(PARTS)}.")
if "gpu" not in sys.argv:
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
elif len(sys.argv) > 2:
    sys.exit("Run the part gpu alone.")
CACHE.mkdir(exist_ok=True)
for part in sys.argv[1:] or list(PARTS)[:-1]:
    ask = "import torch; print(torch.cuda.get_device_name() if torch.cuda.is_available() else '-')"
    card = measure(sys.executable, "-c", ask).output.splitlines()[-1] if part == "gpu" else None
    if card == "-":
        print("Skipped the GPU benchmarks: they need a CUDA GPU, and torch finds none.")
        continue
    text = f"{PARTS[part]()}\n\nMeasured on {f'{card} with ' * bool(card)}{hardware()}."
    print(f"\n{part}\n{text}\n", flush=True)
    before, _, after = re.split(
        rf"(?s)(?<=<!-- {part} -->\n)(.*?)(?=<!-- end -->)", PAGE.read_text("utf-8"), maxsplit=1
    )
    PAGE.write_text(f"{before}{text}\n{after}", "utf-8")
