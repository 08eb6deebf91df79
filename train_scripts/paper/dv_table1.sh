#!/usr/bin/env bash
# Usage: dv_table1.sh CORPUS OUT [--encoder NAME_OR_PATH|none] [more options: see dv_study.py --help]
# Reproduces Table 1 of the DV-ngrams-cosine paper.
set -euo pipefail
. "$(dirname "$0")/common.sh"
dv_study table1 "$@"
