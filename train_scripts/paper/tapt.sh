#!/usr/bin/env bash
# Usage: tapt.sh short|full CORPUS OUT [options of nbmlm compare]
# TAPT: adapts on the train texts alone.
set -euo pipefail
. "$(dirname "$0")/common.sh"
begin "$@"
task_adaptation tapt train "${@:4}"
