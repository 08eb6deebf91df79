# What the scripts of this folder share. The settings themselves are in nbmlm_fairseq/config.

HOME_DIR=$(cd "$(dirname "$0")/.." && pwd)
# Use the checkout's own environment if none is active.
command -v fairseq-hydra-train >/dev/null || PATH="$HOME_DIR/.venv/bin:$PATH"

# Print the comment at the top of the calling script, and exit.
usage() {
  sed -n '2,/^set /s/^# \{0,1\}//p' "$0" >&2
  exit 2
}

# setting KEY VALUE: print a Hydra override, quoted so that its value may hold spaces, commas or brackets.
setting() {
  printf "%s='%s'" "$1" "${2//\'/\\\'}"
}

# start_key ARGUMENT: print the config key for a model to start from. Print nothing for an override or a flag.
start_key() {
  if [[ $1 == *.pt && ($1 != *=* || -e $1) ]]; then  # KEY=FILE.pt is an override, unless a file has that whole name
    echo checkpoint.finetune_from_model
  elif [[ $1 != *=* && $1 != -* ]]; then
    echo model.hf_model
  fi
}

# Succeed if the torch that fairseq will use finds a GPU, of whatever make.
has_gpu() {
  [ -n "${CUDA_VISIBLE_DEVICES-all}" ] || return 1  # set but empty, it hides every GPU, so torch need not be imported
  local python
  python=$(dirname "$(command -v fairseq-hydra-train)")/python
  [ -x "$python" ] || python=python3
  "$python" -c 'import sys, torch; sys.exit(not torch.cuda.is_available())'
}

# launch CONFIG DATA [MODEL] [OVERRIDE...]: MODEL is a fairseq checkpoint (.pt), a hub name or a Transformers folder.
launch() {
  if [ $# -lt 2 ] || [[ $2 == -* ]]; then
    usage
  fi
  local config=$1
  local settings=("$(setting common.user_dir "$HOME_DIR/nbmlm_fairseq")" "$(setting task.data "$2")")
  shift 2

  local key=''
  if [ $# -gt 0 ]; then
    key=$(start_key "$1")
  fi
  if [ -n "$key" ]; then
    settings+=("$(setting "$key" "$1")")
    shift
  fi

  # torchrun sets WORLD_SIZE. Under Hydra, fairseq connects the processes before it loads our code, and its default
  # back end, NCCL, needs GPUs.
  if [ -n "${WORLD_SIZE-}" ] && ! has_gpu; then
    settings+=(distributed_training.distributed_backend=gloo)
  fi

  exec fairseq-hydra-train --config-dir "$HOME_DIR/nbmlm_fairseq/config" --config-name "$config" "${settings[@]}" "$@"
}
