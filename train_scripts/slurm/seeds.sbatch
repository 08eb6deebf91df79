#!/usr/bin/env bash
# Usage: sbatch --array=1-6 --gpus-per-node=N seeds.sbatch SCRIPT [ARGUMENT...]
# One job a seed. Each saves to $SAVE_ROOT/seedK, by default under checkpoints/. {seed} in an argument becomes K.
#SBATCH --job-name=nbmlm
#SBATCH --nodes=1
#SBATCH --array=1-6
#SBATCH --time=24:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail
. "$(nbmlm doctor --config-dir)/slurm.sh"

seed=$SLURM_ARRAY_TASK_ID
requeue_when_warned torchrun --standalone --local-addr 127.0.0.1 --nproc-per-node "${PROCESSES:-${SLURM_GPUS_ON_NODE:-1}}" \
  --no-python "${@//'{seed}'/$seed}" common.seed="$seed" "checkpoint.save_dir='${SAVE_ROOT:-checkpoints}/seed$seed'"
