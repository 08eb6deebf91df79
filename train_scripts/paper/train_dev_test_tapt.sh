#!/usr/bin/env bash
# Usage: train_dev_test_tapt.sh short|full CORPUS OUT [options of nbmlm compare]
# Adapts on the train, dev and test texts, without their labels.
set -euo pipefail
. "$(dirname "$0")/common.sh"
begin "$@"
task_adaptation train_dev_test_tapt train,valid,test "${@:4}"
