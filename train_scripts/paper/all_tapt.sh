#!/usr/bin/env bash
# Usage: all_tapt.sh short|full CORPUS OUT [options of nbmlm compare]
# all-TAPT: adapts on every text of the task, the test texts too, without their labels.
set -euo pipefail
. "$(dirname "$0")/common.sh"
begin "$@"
use_all_texts "${@:4}"
task_adaptation all_tapt "$texts" "${@:4}"
