#!/usr/bin/env bash
# Usage: dapt.sh short|full CORPUS OUT REVIEWS [options of nbmlm compare]
# DAPT: one pass over REVIEWS, Amazon's as JSON Lines. For a small corpus, lower --holdout and --shards.
set -euo pipefail
. "$(dirname "$0")/common.sh"
begin "$@"
[ $# -ge 4 ] || usage
[ $corpus = yelp ] && own=(--min-df 50) || own=(--min-df 10 --seeds 15)
without_unlabeled "${@:5}"  # those are the task's texts, not the domain's
compare dapt --unlabeled "$4" --adapt-on unlabeled --dedupe --min-chars 500 --holdout 10000 --shards 8 --config dapt \
  --adapt "+length=dapt_$length" "${own[@]}" ${others[@]+"${others[@]}"}
