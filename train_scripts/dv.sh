#!/usr/bin/env bash
# Usage: dv.sh DATA_DIR [Hydra overrides, such as task.subsampling=none]
# Trains DV-ngrams-cosine with the paper's settings, on a directory from `nbmlm preprocess --ngrams 3`.
set -euo pipefail
. "$(dirname "$0")/launch.sh"
launch dv "$@"
