#!/usr/bin/env bash
# Usage: dapt.sh short|full CORPUS OUT REVIEWS [options of nbmlm compare]
# DAPT: adapts in one pass over REVIEWS, such as Amazon's reviews in JSON Lines.
# For a small corpus, lower --holdout and --shards.
set -euo pipefail
. "$(dirname "$0")/common.sh"
begin "$@"
[ $# -ge 4 ] || usage
if [ "$corpus" = yelp ]; then
  corpus_options=(--min-df 50)
else
  corpus_options=(--min-df 10 --seeds 15)
fi
without_unlabeled "${@:5}"  # --unlabeled gives more texts of the task, and DAPT adapts on those of the domain alone
compare dapt --unlabeled "$4" --adapt-on unlabeled --dedupe --min-chars 500 --holdout 10000 --shards 8 --config dapt \
  --adapt "+length=dapt_$length" "${corpus_options[@]}" ${others[@]+"${others[@]}"}
