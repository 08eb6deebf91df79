"""Preprocessing all 100,000 IMDB reviews, beside a peer that only tokenizes or counts them and writes nothing."""

import sys

from common import ROOT, hardware, imdb, measure

READ = "import glob, sys; texts = (open(p, encoding='utf-8').read() for p in glob.glob(sys.argv[1] + '/*/*/*.txt'))\n"
TRANSFORMERS = """
from itertools import islice
from transformers import AutoTokenizer
tokenizer = AutoTokenizer.from_pretrained("FacebookAI/roberta-base")
while batch := list(islice(texts, 1000)):
    tokenizer(batch, return_attention_mask=False)
"""
SCIKIT_LEARN = """
from sklearn.feature_extraction.text import CountVectorizer
from nbmlm_fairseq.tokens.words import split_words
CountVectorizer(tokenizer=split_words, token_pattern=None, ngram_range=(1, 3), min_df=4).fit_transform(texts)
"""

print(hardware())
for name, options, peer, code in (
    ("imdb-roberta", [], "Transformers' tokenizer", TRANSFORMERS),
    ("imdb-ngrams", ["--ngrams", 3], "CountVectorizer", SCIKIT_LEARN),
):
    ours = measure(ROOT / "preprocess/imdb.sh", imdb(), name, "--overwrite", *options)
    theirs = measure(sys.executable, "-c", READ + code, imdb())
    print(ours.output[ours.output.index("Scored") :].strip())
    print(f"{name}: {ours}; {peer}: {theirs}; time ratio {ours.seconds / theirs.seconds:.2f}\n", flush=True)
