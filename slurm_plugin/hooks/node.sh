#!/bin/sh
# nccl-triage: Slurm's Prolog or Epilog. It always succeeds, since a failure drains the node.
export PATH=@SEARCH_PATH@ # slurmd sets no PATH, but does set SLURM_CONF
@SETTINGS@
timeout -k 1 @LIMIT_S@ @PYTHON@ -I -S -c 'import gc, os, sys
gc.disable()
sys.path.append(sys.argv[1])
from slurm_plugin.node_hook import main
main(*sys.argv[2:])
os._exit(0)' @PACKAGES@ @HOOK@ @NODE_DIR@ @KERNEL_LOG@ @HOST_ROOT@ @CAPTURE@ @PULSE@ </dev/null >/dev/null 2>&1
exit 0
