#!/usr/bin/env bash
# Usage: dv_table1.sh CORPUS OUT [--encoder NAME_OR_PATH|none] [more options: see dv_study.py --help]
# Table 1 of the DV-ngrams-cosine paper.
set -euo pipefail
. "$(dirname "$0")/common.sh"
[ $# -ge 2 ] || usage
open_corpus "$1" "$2"
use_all_texts "${@:3}"
python "$HERE/dv_study.py" table1 "${splits[@]}" --adapt-on "$texts" --out "$2/dv" "${@:3}"
