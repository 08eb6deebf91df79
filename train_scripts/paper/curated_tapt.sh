#!/usr/bin/env bash
# Usage: curated_tapt.sh short|full CORPUS OUT [options of nbmlm compare]
# Curated-TAPT: adapts on the train and the unlabelled texts. Yelp has no unlabelled ones, so give --unlabeled.
set -euo pipefail
. "$(dirname "$0")/common.sh"
begin "$@"
task_adaptation curated_tapt train,unlabeled ${unlabeled[@]+"${unlabeled[@]}"} "${@:4}"
