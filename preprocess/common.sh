# The scripts of this folder share these functions.

. "$(dirname "$0")/../train_scripts/paper/corpora.sh"

# If no environment is active, use the checkout's own.
command -v nbmlm >/dev/null || PATH="$(dirname "$0")/../.venv/bin:$PATH"

# usage: prints the comment at the top of the running script, and exits.
usage() {
  sed -n '2,/^set /s/^# \{0,1\}//p' "$0" >&2
  exit 2
}

# corpus_root ARCHIVE_OR_FOLDER PATH: prints the archive or folder that holds PATH, or fails with a message.
corpus_root() {
  if ! find_root "$1" "$2"; then
    echo "$(basename "$0"): error: $1 holds no $2. Give the downloaded archive, or its unpacked folder." >&2
    return 1
  fi
}

# preprocess OPTION...: runs `nbmlm preprocess`, with RoBERTa's tokenizer unless the options say otherwise.
preprocess() {
  case " $* " in
    *" --tokenizer"* | *" --ngrams"*) nbmlm preprocess "$@" ;;
    *) nbmlm preprocess --tokenizer FacebookAI/roberta-base "$@" ;;
  esac
}
