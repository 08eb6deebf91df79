# What every batch file shares. Source this file, and then call: requeue_when_warned srun COMMAND...
#
# Under --signal=B:USR1@SECONDS, Slurm warns this shell alone that the time limit is near. The shell then creates a
# file, which every training process looks for after each update. They save and exit, and the job is requeued.
# SIGTERM, as from scancel, also makes them save. Whether the job is then requeued is Slurm's decision.
#
# When a pre-empted job's grace time begins, Slurm sends SIGTERM only to what srun started, so the command needs srun.
# Slurm would count a job that ends in that time as failed, so this shell requeues it.

# Have torchrun pass SIGUSR1 on, and give its processes more than 30 seconds to save. An older torch ignores both.
export PET_SIGNALS_TO_HANDLE=${PET_SIGNALS_TO_HANDLE:-SIGTERM,SIGINT,SIGHUP,SIGQUIT,SIGUSR1}
export TORCH_ELASTIC_SHUTDOWN_TIMEOUT=${TORCH_ELASTIC_SHUTDOWN_TIMEOUT:-300}

# A batch file cannot ask for CPUs by the GPU: sbatch would then refuse --cpus-per-task, and srun a job without GPUs.
warn_of_few_cpus() {
  local cpus=${SLURM_CPUS_ON_NODE:-1} gpus=${SLURM_GPUS_ON_NODE:-0}
  if [ "$cpus" -lt $((2 * gpus)) ]; then
    echo "warning: this job has fewer than two CPUs for each GPU, so it may wait for data. Give sbatch --cpus-per-gpu=4." >&2
  fi
}

# is_in_grace_time JOB: succeed if the job has been chosen for pre-emption, and is still running.
is_in_grace_time() {
  [[ $(scontrol show job "$1") == *JobState=RUNNING*PreemptTime=[!N]* ]]  # otherwise it says PreemptTime=None
}

requeue_when_warned() {
  warn_of_few_cpus
  export NBMLM_STOP_FILE="$PWD/.nbmlm-stop-$SLURM_JOB_ID"
  rm -f "$NBMLM_STOP_FILE"
  local warned=''
  trap 'warned=yes; touch "$NBMLM_STOP_FILE"' USR1
  trap 'touch "$NBMLM_STOP_FILE"' TERM

  # The command runs in the background, because bash would not run a trap until a foreground command had ended.
  "$@" &
  local child=$!
  local status
  while true; do  # a signal interrupts the wait, so wait again for as long as the command lives
    status=0
    wait $child || status=$?
    kill -0 $child 2>/dev/null || break
  done
  rm -f "$NBMLM_STOP_FILE"

  local job=$SLURM_JOB_ID
  # One task of an array has the same job id as the whole array, so name the task itself.
  if [ -n "${SLURM_ARRAY_JOB_ID-}" ]; then
    job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID
  fi
  if [ $status -ne 0 ] && { [ -n "$warned" ] || is_in_grace_time "$job"; }; then
    echo "Stopped for the time limit or for pre-emption. Requeueing job $job" >&2
    scontrol requeue "$job"
  fi
  return $status
}
