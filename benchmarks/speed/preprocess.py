"""Preprocessing all 100,000 IMDB reviews, beside a peer that only tokenizes or counts them and writes nothing."""

import sys

from common import ROBERTA, ROOT, hardware, imdb, measure

# Each peer is a script that begins with this.
READ_TEXTS = """
import glob, sys
texts = (open(path, encoding="utf-8").read() for path in glob.glob(sys.argv[1] + "/*/*/*.txt"))
"""
TRANSFORMERS = f"""
from itertools import islice
from transformers import AutoTokenizer
tokenizer = AutoTokenizer.from_pretrained("{ROBERTA}")
while batch := list(islice(texts, 1000)):
    tokenizer(batch, return_attention_mask=False)
"""
SCIKIT_LEARN = """
from sklearn.feature_extraction.text import CountVectorizer
from nbmlm_fairseq.tokens.words import split_words
CountVectorizer(tokenizer=split_words, token_pattern=None, ngram_range=(1, 3), min_df=4).fit_transform(texts)
"""


def compare(directory, options, peer, peers_script):
    """Make a data directory with ``options``, run the peer, and print the top scores and both times."""
    ours = measure(ROOT / "preprocess/imdb.sh", imdb(), directory, "--overwrite", *options)
    theirs = measure(sys.executable, "-c", READ_TEXTS + peers_script, imdb())
    print(ours.output[ours.output.index("Scored") :].strip())
    print(f"{directory}: {ours}; {peer}: {theirs}")
    print(f"Ours takes {ours.seconds / theirs.seconds:.2f} times the peer's time.\n", flush=True)


def main():
    print(hardware())
    compare("imdb-roberta", [], "Transformers' tokenizer", TRANSFORMERS)
    compare("imdb-ngrams", ["--ngrams", 3], "CountVectorizer", SCIKIT_LEARN)


if __name__ == "__main__":
    main()
