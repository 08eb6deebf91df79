#!/usr/bin/env bash
# Usage: imdb.sh ACLIMDB DESTDIR [options of nbmlm preprocess]
# ACLIMDB is the Large Movie Review archive, or its unpacked folder.
# As in both papers, every text is adapted on, the test texts too, without their labels.
# Add --adapt-on train,unlabeled to keep the dev and test texts unseen, or --ngrams 3 for document vectors.
set -euo pipefail
. "$(dirname "$0")/common.sh"
[ $# -ge 2 ] || usage

root=$(corpus_root "$1" train/pos)
preprocess --train "$root/train" --test "$root/test" --unlabeled "$root/train/unsup" \
  --adapt-on train,valid,test,unlabeled --destdir "$2" "${@:3}"
