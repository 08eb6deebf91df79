# Shared by the recipes of this folder. Their settings stand in nbmlm_fairseq/config.

HERE=$(cd "$(dirname "$0")" && pwd)
# Uses the checkout's own environment if none is active.
command -v nbmlm >/dev/null || PATH="$HERE/../../.venv/bin:$PATH"

usage() {
  sed -n '2,/^set /s/^# \{0,1\}//p' "$0" >&2
  echo "CORPUS is IMDB or Yelp Review Polarity (the archive or its folder), or any labelled source of your own." >&2
  exit 2
}

# open_corpus CORPUS OUT: sets `corpus` (imdb or yelp; your own data gets IMDB's lengths), and `splits` and `unlabeled`,
# the flags that read it. An archive is unpacked once, into OUT.
open_corpus() {
  local root=$1 candidate
  case $1 in
    *.tar | *.tar.* | *.tgz)
      root=$2/unpacked-$(basename "$1")
      if [ ! -d "$root" ]; then
        echo "Unpacking $1" >&2
        mkdir -p "$root.partial"
        tar -xf "$1" -C "$root.partial"
        mv "$root.partial" "$root"
      fi
      ;;
  esac
  corpus=imdb splits=(--train "$root") unlabeled=()
  for candidate in "$root" "$root"/*; do
    if [ -d "$candidate/train/pos" ]; then
      splits=(--train "$candidate/train" --test "$candidate/test") unlabeled=(--unlabeled "$candidate/train/unsup")
      return
    elif [ -f "$candidate/train.csv" ] && [ -f "$candidate/test.csv" ]; then
      corpus=yelp splits=(--train "$candidate/train.csv" --test "$candidate/test.csv" --unescape)
      [ ! -f "$candidate/dev.csv" ] || splits+=(--valid "$candidate/dev.csv")
      return
    fi
  done
}

# use_all_texts OPTION...: adds the unlabelled texts to `splits`, and sets `texts` to every split that there is.
use_all_texts() {
  splits+=(${unlabeled[@]+"${unlabeled[@]}"})
  texts=train,valid
  [[ " ${splits[*]} $* " != *" --test"* ]] || texts+=,test
  [[ " ${splits[*]} $* " != *" --unlabeled"* ]] || texts+=,unlabeled
}

# begin LENGTH CORPUS OUT
begin() {
  [ $# -ge 3 ] && [[ $1 == short || $1 == full ]] || usage
  length=$1 out=$3
  open_corpus "$2" "$3"
}

# compare NAME OPTION...: `nbmlm compare` into OUT/NAME-LENGTH. Of an option that is given twice, the last counts.
compare() {
  nbmlm compare "${splits[@]}" --encoder FacebookAI/roberta-base --seeds 6 --finetune "+length=${corpus}_finetune" \
    --out "$out/$1-$length" "${@:2}"
}

# task_adaptation RECIPE SPLITS OPTION...
task_adaptation() {
  compare "$1" --adapt-on "$2" --config tapt --adapt "+recipe=$1" --adapt "+length=${corpus}_$length" "${@:3}"
}

# without_unlabeled OPTION...: sets `others` to the options, less --unlabeled and its sources.
without_unlabeled() {
  local option skipping=''
  others=()
  for option; do
    case $option in --unlabeled | --unlabeled=*) skipping=yes ;; -*) skipping='' ;; esac
    [ -n "$skipping" ] || others+=("$option")
  done
}

# dv_study STUDY CORPUS OUT OPTION...: one of the second paper's studies, into OUT/dv.
dv_study() {
  [ $# -ge 3 ] || usage
  open_corpus "$2" "$3"
  use_all_texts "${@:4}"
  python "$HERE/dv_study.py" "$1" "${splits[@]}" --adapt-on "$texts" --out "$3/dv" "${@:4}"
}
