#!/usr/bin/env bash
# Usage: sbatch --gpus-per-node=N one_node.sbatch SCRIPT [ARGUMENT...]
# Runs tapt.sh, dapt.sh, finetune.sh or dv.sh with a process for each GPU. Submit it from the activated environment.
#SBATCH --job-name=nbmlm
#SBATCH --nodes=1
#SBATCH --mincpus=8
#SBATCH --mem=64G
#SBATCH --time=24:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail
. "$(nbmlm doctor --config-dir)/slurm.sh"

processes=${PROCESSES:-${SLURM_GPUS_ON_NODE:-1}}
requeue_when_warned srun --ntasks=1 --cpu-bind=none \
  torchrun --standalone --local-addr 127.0.0.1 --nproc-per-node "$processes" \
  --no-python "$@"
