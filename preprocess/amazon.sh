#!/usr/bin/env bash
# Usage: amazon.sh REVIEWS LABELLED DESTDIR [options of nbmlm preprocess]
# REVIEWS is a file of Amazon reviews as JSON Lines, gzipped or not. Distinct ones of 500 characters or more are kept.
# LABELLED gives the weights: IMDB or Yelp (archive or folder), or any source that --train takes.
# The paper holds out 10,000 of its 20 million reviews: add --holdout 10000 for a corpus of that size.
set -euo pipefail
. "$(dirname "$0")/common.sh"
[ $# -ge 3 ] || usage

labelled=$2
if holds "$labelled" train/pos; then
  train=(--train "$labelled/train" --min-df 10)  # 10 is the paper's m for IMDB. Its m for Yelp is the default, 50
elif holds "$labelled" train.csv; then
  train=(--train "$labelled/train.csv" --unescape)
else
  train=(--train "$labelled")
fi
preprocess "${train[@]}" --unlabeled "$1" --adapt-on unlabeled --dedupe --min-chars 500 --destdir "$3" "${@:4}"
