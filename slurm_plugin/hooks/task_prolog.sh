#!/bin/sh
# nccl-triage: Slurm's TaskProlog. It switches Flight Recorder on, and keeps what the user has set.
# spank.c does the same, for sites that cannot have a TaskProlog.
job_path=$PATH
PATH=/usr/bin:/bin
jobs=@NODE_DIR@/jobs
site_has_old_torch=@OLD_TORCH@
task_pid=${SLURM_TASK_PID:-$PPID}
exec 2>/dev/null

# In a heterogeneous job the id may be the first component's, and the others' follow it.
id=$SLURM_JOB_ID
case $id$SLURM_HET_SIZE in "" | 0* | *[!0-9]*) exit 0 ;; esac
until [ -w "$jobs/$id/user" ]; do
    id=$((id + 1))
    [ $id -lt $((SLURM_JOB_ID + ${SLURM_HET_SIZE:-1})) ] || exit 0
done
job=$jobs/$id

# The batch script has no step id before Slurm 26.05, and a negative one from then on. But it also
# inherits the id of a step that submitted it. So ask the task itself, which is still a copy of
# slurmstepd with a title such as `slurmstepd: [12.batch]`.
step_id=$SLURM_STEP_ID
case $step_id in "" | *[!0-9]*) step_id=-batch ;; esac
read -r title <"/proc/$task_pid/cmdline"
case $title in slurmstepd:*.batch[]\ ]*) step_id=-batch ;; esac
step=$job/user/step$step_id
[ -d "$step" ] || mkdir -p "$step" || exit 0

# List the batch script's output files. Their sizes now keep out what earlier jobs wrote in them.
# They may be on a file server, so a child looks, and is left behind if it takes a second.
output() { [ -f "$1" ] && stat -L -c '%s %n' -- "$(readlink -f -- "$1")"; }
if [ "$step_id" = -batch ]; then
    (. "$job/outputs.sh" >"$job/user/logs") </dev/null >/dev/null &
    for pause in .005 .005 .01 .03 .05 .1 .3 .5; do kill -0 $! && sleep $pause; done
fi

# The helper says whether the task's torch is old, and stays to see where the step's output goes.
# It is left behind if it takes two seconds to answer. Slurm kills what is in the hook's own session.
ask_helper() {
    unset LD_LIBRARY_PATH LD_PRELOAD
    setsid sh -c 'PATH=$0; "$@" &' "$job_path" @PYTHON@ -I -S -c 'import os, sys
sys.path.append(sys.argv[1])
from slurm_plugin.task_helper import main
main(*sys.argv[2:])
os._exit(0)' @PACKAGES@ "$step" "$task_pid" host </dev/null | timeout 2 head -n 1
}
# With more tasks on a node than it can have GPUs, this is no torch job, and one helper is enough.
tasks_on_node=${SLURM_STEP_TASKS_PER_NODE%%[!0-9]*}
torch=unknown
if [ "$step_id" = -batch ] || [ "${tasks_on_node:-1}" -le 64 ]; then
    torch=$(ask_helper)
elif [ "$SLURM_LOCALID" = 0 ]; then
    (ask_helper) >/dev/null
fi

# torch 2.8 renamed two variables, and warns if it finds an old name. So those are set only for a
# job that uses one, or whose torch is old. A step inherits the ones that we gave its batch script,
# which may have chosen another torch since. NCCL_TRIAGE_OLD_VALUES tells them from the job's own.
old_size=$@OLD_BUFFER_SIZE@
old_prefix=$@OLD_DUMP_PREFIX@
if [ "$old_size $old_prefix" = "$NCCL_TRIAGE_OLD_VALUES" ]; then
    old_size='' old_prefix=''
    printf 'unset %s\n' @OLD_BUFFER_SIZE@ @OLD_DUMP_PREFIX@ NCCL_TRIAGE_OLD_VALUES
fi

# A step inherits our own values too, and the script may have changed one name of a pair since.
size=@DEFAULT_BUFFER_SIZE@
prefix=$step/rank_
for given in "$old_size" "$@BUFFER_SIZE@"; do
    case $given in "" | @DEFAULT_BUFFER_SIZE@) ;; *) size=$given ;; esac
done
for given in "$old_prefix" "$@DUMP_PREFIX@"; do
    case $given in "" | "$jobs"/*) ;; *) prefix=$given ;; esac
done
if [ "$prefix" != "$step/rank_" ] && [ "${SLURM_LOCALID:-0}" = 0 ]; then
    case $prefix in /*) whole=$prefix ;; *) whole=$PWD/$prefix ;; esac
    printf '%s %s %s\n' "${SLURM_NODEID:-0}" "${SLURM_NNODES:-1}" "$whole" >>"$job/user/elsewhere"
fi

# Only an old torch must be told to dump at a timeout. In the oldest, that delays a failed job's end.
export_for_old_torch() {
    printf 'export %s\n' "@OLD_BUFFER_SIZE@=$size" "@OLD_DUMP_PREFIX@=$prefix" \
        "@DUMP_ON_TIMEOUT@=${@DUMP_ON_TIMEOUT@:-1}"
}
printf 'export %s\n' "@BUFFER_SIZE@=$size" "@DUMP_PREFIX@=$prefix"
if [ -n "$old_size$old_prefix" ] || [ "$site_has_old_torch" = yes ]; then
    export_for_old_torch
elif [ "$torch" = old ]; then
    export_for_old_torch
    printf 'export %s\n' "NCCL_TRIAGE_OLD_VALUES=$size $prefix"
fi

# The Prolog has left those of our modules that the site has switched on. Each loads the next.
modules=
if [ -d "$job/python" ] && [ "$NCCL_TRIAGE_CAPTURE" != 0 ]; then
    echo "export NCCL_TRIAGE_CAPTURE_PREFIX=$step/rank_"
    modules=$job/python
fi
# A folder for pulses that is not under ours is that of `nccl-triage run`, which watches by itself.
case $NCCL_TRIAGE_PULSE_DIR in "" | "$jobs"/*)
    if [ -d "$job/pulse_python" ] && [ "$NCCL_TRIAGE_WATCH" != 0 ]; then
        echo "export NCCL_TRIAGE_PULSE_DIR=$job/pulse"
        modules=${modules:+$modules:}$job/pulse_python
        [ -z "$SLURM_HET_SIZE" ] || true >"$job/pulse/heterogeneous"
    fi
    ;;
esac
[ -n "$modules" ] || exit 0
case $PYTHONPATH in
"$modules" | "$modules":*) ;;
*) printf 'export PYTHONPATH=%s\n' "$modules${PYTHONPATH:+:$PYTHONPATH}" ;;
esac
exit 0
