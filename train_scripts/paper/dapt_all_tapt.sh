#!/usr/bin/env bash
# Usage: dapt_all_tapt.sh short|full CORPUS OUT REVIEWS [options of nbmlm compare]
# Runs DAPT, and then all-TAPT from each of its runs. It goes on from dapt.sh's runs, if OUT has them.
set -euo pipefail
. "$(dirname "$0")/common.sh"
begin "$@"
[ $# -ge 4 ] || usage
if [ ! -e "$out/dapt-$length/report.json" ]; then
  "$HERE/dapt.sh" "${@:1:4}" --seeds 3 "${@:5}"
fi
use_all_texts "${@:5}"
task_adaptation all_tapt "$texts" --seeds 3 --after "$out/dapt-$length" --out "$out/dapt_all_tapt-$length" "${@:5}"
