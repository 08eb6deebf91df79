# Shared by the scripts of this folder. The settings stand in nbmlm_fairseq/config.

HOME_DIR=$(cd "$(dirname "$0")/.." && pwd)
# Uses the checkout's own environment if none is active.
command -v fairseq-hydra-train >/dev/null || PATH="$HOME_DIR/.venv/bin:$PATH"

usage() {
  sed -n '2,/^set /s/^# \{0,1\}//p' "$0" >&2
  exit 2
}

# setting KEY VALUE: a Hydra override whose value may hold spaces, commas or brackets.
setting() {
  printf "%s='%s'" "$1" "${2//\'/\\\'}"
}

# launch CONFIG DATA [START] [OVERRIDE...]: START is a fairseq checkpoint (.pt), a hub name or a Transformers folder.
launch() {
  local config=$1 start=()
  [ $# -ge 2 ] && [[ $2 != -* ]] || usage
  local data=$2
  shift 2
  case ${1-=} in
    *.pt) [[ $1 == *=* && ! -e $1 ]] || { start=("$(setting checkpoint.finetune_from_model "$1")"); shift; } ;;
    *=* | -*) ;;
    *) start=("$(setting model.hf_model "$1")"); shift ;;
  esac
  # Under Hydra, fairseq connects the processes before it loads our code, and its default, NCCL, needs GPUs.
  if [ -n "${WORLD_SIZE-}" ] && { [ -z "${CUDA_VISIBLE_DEVICES-unset}" ] || ! nvidia-smi -L >/dev/null 2>&1; }; then
    start+=(distributed_training.distributed_backend=gloo)
  fi
  # Hydra warns at length of how fairseq calls it, before our code can quiet it.
  PYTHONWARNINGS=${PYTHONWARNINGS:-ignore::UserWarning} exec fairseq-hydra-train --config-dir "$HOME_DIR/nbmlm_fairseq/config" --config-name "$config" \
    "$(setting common.user_dir "$HOME_DIR/nbmlm_fairseq")" "$(setting task.data "$data")" ${start[@]+"${start[@]}"} "$@"
}
