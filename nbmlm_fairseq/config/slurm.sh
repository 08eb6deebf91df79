# What every batch file does. Source it, and call: requeue_when_warned COMMAND...
#
# Slurm's warning signal reaches this shell alone (--signal=B:USR1@SECONDS). It leaves a file, which every training
# process looks for after each update. They save and exit, and the job goes back into the queue.
# SIGTERM, from scancel or pre-emption, also saves. Whether the job is then requeued is Slurm's decision.

requeue_when_warned() {
  export NBMLM_STOP_FILE="$PWD/.nbmlm-stop-$SLURM_JOB_ID"
  rm -f "$NBMLM_STOP_FILE"
  local warned='' status=0
  trap 'warned=yes; touch "$NBMLM_STOP_FILE"' USR1
  trap 'touch "$NBMLM_STOP_FILE"' TERM
  "$@" &
  local child=$!
  while :; do  # a signal interrupts the wait
    wait $child && status=0 || status=$?
    kill -0 $child 2>/dev/null || break
  done
  rm -f "$NBMLM_STOP_FILE"
  if [ -n "$warned" ] && [ $status -ne 0 ]; then
    # One task of an array has the id of the whole array.
    local job=${SLURM_ARRAY_JOB_ID:+${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID}
    echo "Saved before the time limit. Requeueing job ${job:=$SLURM_JOB_ID}" >&2
    scontrol requeue "$job"
  fi
  return $status
}
