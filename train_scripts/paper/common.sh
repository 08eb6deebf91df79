# The recipes of this folder share these functions. Their settings are in nbmlm_fairseq/config.
# An array that may be empty is expanded as ${name[@]+"${name[@]}"}, because `set -u` refuses it before Bash 4.4.

HERE=$(cd "$(dirname "$0")" && pwd)
. "$HERE/corpora.sh"

# If no environment is active, use the checkout's own.
command -v nbmlm >/dev/null || PATH="$HERE/../../.venv/bin:$PATH"

# usage: prints the comment at the top of the running script, and exits.
usage() {
  sed -n '2,/^set /s/^# \{0,1\}//p' "$0" >&2
  echo "CORPUS is IMDB or Yelp Review Polarity (the archive or its folder), or any labelled source of your own." >&2
  exit 2
}

# open_corpus CORPUS: recognises the corpus, and sets three variables.
#   corpus      imdb or yelp, which picks the lengths of training. Your own data gets IMDB's.
#   splits      the flags that read its labelled splits.
#   unlabeled   the flags that read its unlabelled texts, if it has any.
open_corpus() {
  local given=$1 root

  corpus=imdb
  unlabeled=()
  if root=$(find_root "$given" train/pos); then
    splits=(--train "$root/train" --test "$root/test")
    unlabeled=(--unlabeled "$root/train/unsup")
  elif root=$(find_root "$given" train.csv test.csv); then
    corpus=yelp
    splits=(--train "$root/train.csv" --test "$root/test.csv" --unescape)
    if holds "$root" dev.csv; then
      splits+=(--valid "$root/dev.csv")
    fi
  else
    splits=(--train "$given")
  fi
}

# use_all_texts OPTION...: adds the unlabelled texts to `splits`, and sets `texts` to the names of all the splits that
# the corpus or the options give.
use_all_texts() {
  splits+=(${unlabeled[@]+"${unlabeled[@]}"})
  local flags=" ${splits[*]} $* "
  texts=train,valid
  if [[ $flags == *" --test"* ]]; then
    texts+=,test
  fi
  if [[ $flags == *" --unlabeled"* ]]; then
    texts+=,unlabeled
  fi
}

# begin LENGTH CORPUS OUT: checks a recipe's arguments, sets `length` and `out`, and opens the corpus.
begin() {
  if [ $# -lt 3 ] || [[ $1 != short && $1 != full ]]; then
    usage
  fi
  length=$1
  out=$3
  open_corpus "$2"
}

# compare NAME OPTION...: runs `nbmlm compare` into OUT/NAME-LENGTH. Of an option that is given twice, the last counts.
compare() {
  nbmlm compare "${splits[@]}" --encoder FacebookAI/roberta-base --seeds 6 --finetune "+length=${corpus}_finetune" \
    --out "$out/$1-$length" "${@:2}"
}

# task_adaptation RECIPE SPLITS OPTION...: runs `compare` with a recipe of config/recipe, adapting on SPLITS.
task_adaptation() {
  compare "$1" --adapt-on "$2" --config tapt --adapt "+recipe=$1" --adapt "+length=${corpus}_$length" "${@:3}"
}

# without_unlabeled OPTION...: sets `others` to the options, less --unlabeled and its sources.
without_unlabeled() {
  local option skipping=no
  others=()
  for option in "$@"; do
    case $option in
      --unlabeled | --unlabeled=*) skipping=yes ;;
      -*) skipping=no ;;
    esac
    if [ $skipping = no ]; then
      others+=("$option")
    fi
  done
}

# dv_study STUDY CORPUS OUT OPTION...: runs one of the DV-ngrams-cosine paper's studies into OUT/dv.
dv_study() {
  [ $# -ge 3 ] || usage
  open_corpus "$2"
  use_all_texts "${@:4}"
  python "$HERE/dv_study.py" "$1" "${splits[@]}" --adapt-on "$texts" --out "$3/dv" "${@:4}"
}
