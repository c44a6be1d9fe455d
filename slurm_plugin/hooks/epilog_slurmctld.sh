#!/bin/sh
# nccl-triage: Slurm's EpilogSlurmctld. It leaves a note for `nccl-triage controller` to announce.
PATH=/usr/bin:/bin
state=@CONTROLLER_DIR@
exec 2>/dev/null
now=$(date +%s.%N)
read -r restart started <"$state/running/$SLURM_JOB_ID"
note=$state/ended/$now-$SLURM_JOB_ID-$$
# A heterogeneous job is announced once, by its first component.
[ "${SLURM_HET_JOB_OFFSET:-0}" = 0 ] && mkdir -p "$state/ended" &&
    printf '%s\0' 1 "$SLURM_JOB_ID" "${restart:-${SLURM_JOB_RESTART_COUNT:-0}}" \
        "${SLURM_JOB_USER:-$SLURM_JOB_UID}" "${started:-$now}" "$now" \
        "${SLURM_HET_JOB_NODELIST:-$SLURM_JOB_NODELIST}" "$SLURM_JOB_NAME" \
        "$SLURM_ARRAY_JOB_ID${SLURM_ARRAY_JOB_ID:+_$SLURM_ARRAY_TASK_ID}" \
        "$SLURM_JOB_COMMENT" >"$note.partial" &&
    mv "$note.partial" "$note.job"
rm -f "$state/running/$SLURM_JOB_ID" "$note.partial"
# A requeued job waits for this hook, which holds no node. Its next run would empty the log.
[ "${restart:-0}" = "${SLURM_JOB_RESTART_COUNT:-0}" ] || sleep 10
exit 0
