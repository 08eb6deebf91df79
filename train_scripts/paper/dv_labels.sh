#!/usr/bin/env bash
# Usage: dv_labels.sh CORPUS OUT [--encoder NAME_OR_PATH|none] [more options: see dv_study.py --help]
# Reproduces Figure 1 of the DV-ngrams-cosine paper: accuracy against the number of labels.
set -euo pipefail
. "$(dirname "$0")/common.sh"
dv_study labels "$@"
