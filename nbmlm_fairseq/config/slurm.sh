# What every batch file shares. Source this file, and then call: requeue_when_warned COMMAND...
#
# Under --signal=B:USR1@SECONDS, Slurm warns this shell alone that the time limit is near. The shell then creates a
# file, which every training process looks for after each update. They save and exit, and the job is requeued.
# SIGTERM, from scancel or pre-emption, also makes them save. Whether the job is then requeued is Slurm's decision.

requeue_when_warned() {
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

  if [ -n "$warned" ] && [ $status -ne 0 ]; then
    local job=$SLURM_JOB_ID
    # One task of an array has the same job id as the whole array, so name the task itself.
    if [ -n "${SLURM_ARRAY_JOB_ID-}" ]; then
      job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID
    fi
    echo "Saved before the time limit. Requeueing job $job" >&2
    scontrol requeue "$job"
  fi
  return $status
}
