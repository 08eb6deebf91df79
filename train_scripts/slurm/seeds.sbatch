#!/usr/bin/env bash
# Usage: sbatch --array=1-6 --gpus-per-node=N seeds.sbatch SCRIPT [ARGUMENT...]
# Runs one job for each seed K of the array. It saves to $SAVE_ROOT/seedK, or else to checkpoints/seedK.
# In any argument, {seed} is replaced by K.
#SBATCH --job-name=nbmlm
#SBATCH --nodes=1
#SBATCH --array=1-6
#SBATCH --mincpus=8
#SBATCH --mem=64G
#SBATCH --time=24:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail
. "$(nbmlm doctor --config-dir)/slurm.sh"

seed=$SLURM_ARRAY_TASK_ID
processes=${PROCESSES:-${SLURM_GPUS_ON_NODE:-1}}
requeue_when_warned srun --ntasks=1 --cpu-bind=none \
  torchrun --standalone --local-addr 127.0.0.1 --nproc-per-node "$processes" \
  --no-python "${@//'{seed}'/$seed}" common.seed="$seed" "checkpoint.save_dir='${SAVE_ROOT:-checkpoints}/seed$seed'"
