#!/usr/bin/env bash
# Usage: demo.sh [LABELLED_SOURCE [options of nbmlm preprocess]]
# Adapts a small pretrained BERT for a minute, on the embedded sample or on your file. It replaces demo/.
set -euo pipefail
. "$(dirname "$0")/launch.sh"
model=google/bert_uncased_L-2_H-128_A-2
source=${1:-$HOME_DIR/nbmlm_fairseq/sample/reviews.csv}

step() {
  printf '\n$'
  printf ' %q' "$@"
  printf '\n'
  "$@"
}

step nbmlm preprocess --train "$source" --tokenizer $model --adapt-on train,valid --destdir demo/data --overwrite "${@:2}"
step nbmlm inspect demo/data --plot demo/masks.png --overwrite
rm -rf demo/checkpoints
# The whole log goes to demo/train.log, and the losses to the screen.
step fairseq-train demo/data --user-dir "$HOME_DIR/nbmlm_fairseq" --task nb_masked_lm --criterion masked_lm \
  --arch hf_encoder --hf-model $model --tokens-per-sample 128 --max-tokens 2048 --max-update 60 \
  --optimizer adam --lr 1e-4 --lr-scheduler polynomial_decay --warmup-fraction 0.06 \
  --validate-interval 1000 --save-interval 1000 --validate-interval-updates 10 --no-epoch-checkpoints \
  --distributed-world-size 1 --num-workers 0 --log-format simple --save-dir demo/checkpoints |
  tee demo/train.log | grep --line-buffered -E '^\$|\| valid \||WARNING|done training'
step nbmlm convert demo/checkpoints/checkpoint_last.pt demo/model --overwrite
