#!/usr/bin/env bash
# Usage: sbatch --nodes=M --gpus-per-node=N several_nodes.sbatch SCRIPT [ARGUMENT...]
# Runs one torchrun on each node, with a process for each GPU.
# The nodes must share the working directory and the save directory.
#SBATCH --job-name=nbmlm
#SBATCH --ntasks-per-node=1
#SBATCH --mincpus=8
#SBATCH --mem=64G
#SBATCH --time=24:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail
. "$(nbmlm doctor --config-dir)/slurm.sh"

# The nodes meet at the first one. The port depends on the job, so that two jobs on one node are unlikely to clash.
export MASTER_ADDR=${MASTER_ADDR:-$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)}
export MASTER_PORT=${MASTER_PORT:-$((20000 + SLURM_JOB_ID % 10000))}
# The single quotes leave these variables to the inner shell, because their values differ from node to node.
requeue_when_warned srun --cpu-bind=none bash -c 'exec torchrun --nnodes "$SLURM_NTASKS" --node-rank "$SLURM_PROCID" \
  --master-addr "$MASTER_ADDR" --master-port "$MASTER_PORT" --nproc-per-node "${PROCESSES:-${SLURM_GPUS_ON_NODE:-1}}" \
  --no-python "$@"' node "$@"
