#!/usr/bin/env bash
# Usage: finetune.sh DATA_DIR MODEL [Hydra overrides, such as optimization.max_epoch=2]
# Fine-tunes a classifier with the paper's settings.
# MODEL is a checkpoint (.pt), adapted or not, a hub name or a Transformers folder.
set -euo pipefail
. "$(dirname "$0")/launch.sh"
launch finetune "$@"
