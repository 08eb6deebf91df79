#!/usr/bin/env bash
# Usage: demo.sh [LABELLED_SOURCE [options that say how to read it]]
# Runs both methods, from a file to a classifier and its score, on the embedded sample or on your file.
# It replaces what an earlier run left in demo/.
set -euo pipefail
. "$(dirname "$0")/launch.sh"
model=google/bert_uncased_L-2_H-128_A-2
source=${1:-$HOME_DIR/nbmlm_fairseq/sample/reviews.csv}

# show_and_run COMMAND...: prints a command as it could be typed, and runs it.
show_and_run() {
  printf '\n$'
  printf ' %q' "$@"
  printf '\n'
  "$@"
}

# NB-MLM: preprocess, look at the masks, adapt, fine-tune, and export.
show_and_run nbmlm preprocess --train "$source" --tokenizer $model --adapt-on train,valid \
  --destdir demo/data --overwrite "${@:2}"
show_and_run nbmlm inspect demo/data --plot demo/masks.png --overwrite
rm -f demo/checkpoints/{,classifier/}checkpoint{_best,_last}.pt  # or fairseq would resume from them
# The whole log goes to demo/train.log, and the losses to the screen.
show_and_run fairseq-train demo/data --user-dir "$HOME_DIR/nbmlm_fairseq" --task nb_masked_lm \
  --criterion masked_lm --arch hf_encoder --hf-model $model --tokens-per-sample 128 --max-tokens 2048 --max-update 40 \
  --optimizer adam --lr 1e-4 --lr-scheduler polynomial_decay --warmup-fraction 0.06 \
  --validate-interval 1000 --save-interval 1000 --validate-interval-updates 10 --no-epoch-checkpoints \
  --distributed-world-size 1 --num-workers 0 --log-format simple --save-dir demo/checkpoints |
  tee demo/train.log | grep --line-buffered -oE '^\$.*|epoch.*valid on.* ppl [0-9.]+|done training.*'
show_and_run "$HOME_DIR/train_scripts/finetune.sh" demo/data demo/checkpoints/checkpoint_last.pt \
  task.max_positions=128 optimization.max_epoch=0 optimization.max_update=80 'optimization.lr=[5e-4]' \
  dataset.num_workers=0 checkpoint.save_dir=demo/checkpoints/classifier |
  tee demo/finetune.log | grep --line-buffered -oE '^\$.*|epoch.* macro_f1 [0-9.]+|done training.*'
show_and_run nbmlm convert demo/checkpoints/classifier/checkpoint_best.pt demo/nb-mlm --overwrite

# The default classifier, which joins DV-ngrams-cosine, the bag of n-grams and a sentence encoder: fit, and predict.
show_and_run nbmlm fit --train "$source" --minutes 2 --out demo/model --overwrite "${@:2}"
printf '%s\n' 'An excellent film, and I loved it.' 'Boring, and a waste of money.' |
  show_and_run nbmlm predict demo/model -
