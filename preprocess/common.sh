# Shared by the scripts of this folder.

usage() {
  sed -n '2,/^set /s/^# \{0,1\}//p' "$0" >&2
  exit 2
}

# Uses the checkout's own environment if none is active.
command -v nbmlm >/dev/null || PATH="$(dirname "$0")/../.venv/bin:$PATH"

SCRATCH=$(mktemp -d)
trap 'rm -rf "$SCRATCH"' EXIT

# corpus_root ARCHIVE_OR_FOLDER MARKER: prints the folder that holds MARKER, after unpacking an archive.
corpus_root() {
  local folder=$1 candidate
  if [ -f "$1" ]; then
    folder=$(mktemp -d "$SCRATCH/XXXXXX")
    echo "Unpacking $1" >&2
    tar -xf "$1" -C "$folder" || return 1
  fi
  for candidate in "$folder" "$folder"/*; do
    if [ -e "$candidate/$2" ]; then
      echo "$candidate"
      return
    fi
  done
  echo "$(basename "$0"): error: $1 holds no $2. Give the downloaded archive, or its unpacked folder." >&2
  return 1
}

# preprocess OPTION...: `nbmlm preprocess`, with RoBERTa's tokenizer unless the options say otherwise.
preprocess() {
  case " $* " in
    *" --tokenizer"* | *" --ngrams"*) nbmlm preprocess "$@" ;;
    *) nbmlm preprocess --tokenizer FacebookAI/roberta-base "$@" ;;
  esac
}
