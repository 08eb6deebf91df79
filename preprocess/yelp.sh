#!/usr/bin/env bash
# Usage: yelp.sh YELP DESTDIR [options of nbmlm preprocess]
# YELP is the Yelp Review Polarity archive, or a folder with train.csv, test.csv and perhaps dev.csv.
# As in the paper, every text is adapted on, the test texts too, without their labels.
# Add --adapt-on train to keep the dev and test texts unseen.
set -euo pipefail
. "$(dirname "$0")/common.sh"
[ $# -ge 2 ] || usage

root=$(corpus_root "$1" train.csv)
splits=(--train "$root/train.csv" --test "$root/test.csv")
if holds "$root" dev.csv; then
  splits+=(--valid "$root/dev.csv")
fi
preprocess "${splits[@]}" --header no --label-column 1 --text-column 2 --unescape \
  --adapt-on train,valid,test --destdir "$2" "${@:3}"
