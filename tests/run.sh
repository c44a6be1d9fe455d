#!/bin/bash
# Every test. Those on real clusters mostly wait, so the others run beside them.
# Real torch jobs have short timeouts, so only one runs at a time.
set -u
cd "$(dirname "$0")/.."
# Tests start hundreds of Pythons, some as users who may not write bytecode here.
.venv/bin/python -m compileall -q triage slurm_plugin k8s_operator
others=$(mktemp)
trap 'kill $beside 2>/dev/null; rm "$others"' EXIT
# The service's tests fork thousands of times, which is slow in a process that others have bloated.
run_others() {
    local failed=0 pytest=(.venv/bin/pytest -m "not (slurm or k8s or torch)")
    trap 'kill $! 2>/dev/null; exit 1' TERM
    for part in --ignore=tests/service tests/service; do
        "${pytest[@]}" $part &
        wait $! || failed=1
    done
    return $failed
}
run_others >"$others" 2>&1 &
beside=$!
.venv/bin/pytest -m "slurm or k8s or torch"
status=$?
wait $beside || status=$?
cat "$others"
exit $status
