#!/usr/bin/env bash
# Usage: nbmlm_table1.sh short|full CORPUS OUT REVIEWS [options of nbmlm compare]
# Reproduces NB-MLM's Tables 1 and 2 and Figures 1, 2 and 4, for one corpus and one length.
# It writes three reports: of DAPT, of all-TAPT, and of the one after the other.
set -euo pipefail
. "$(dirname "$0")/common.sh"
[ $# -ge 4 ] || usage
"$HERE/dapt.sh" "$@"
"$HERE/all_tapt.sh" "${@:1:3}" "${@:5}"
"$HERE/dapt_all_tapt.sh" "$@"
