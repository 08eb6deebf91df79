#!/usr/bin/env bash
# Usage: dapt.sh DATA_DIR MODEL [Hydra overrides, such as task.nb_temperature=0.8]
# Runs domain adaptation with the paper's settings.
# MODEL is a RoBERTa checkpoint (.pt), a hub name or a Transformers folder.
set -euo pipefail
. "$(dirname "$0")/launch.sh"
launch dapt "$@"
