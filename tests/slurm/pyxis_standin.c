/* A stand-in for Pyxis. It does what Pyxis does in slurm_spank_task_init: it writes the image's
 * variables over the task's, and moves the task into a user namespace with another root.
 *
 * A task asks for it with STANDIN_ROOT=<an empty folder>. The container shows the node's own
 * folders, and the working directory once more as /workspace, where the task starts. */
#define _GNU_SOURCE
#include <sched.h>
#include <slurm/spank.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

SPANK_PLUGIN(pyxis, 1)

static const char MOUNTS[] =
    "set -e; mount -t tmpfs none $R; mkdir $R/workspace $R/old; mount --bind . $R/workspace\n"
    "for path in /*; do\n"
    "    if [ -L $path ]; then cp -P $path $R\n"
    "    elif [ -d $path ] && mkdir $R$path 2>/dev/null; then mount -c --rbind $path $R$path; fi\n"
    "done";

static void write_to(const char *path, const char *format, int id) {
    FILE *file = fopen(path, "w");
    fprintf(file, format, id);
    fclose(file);
}

int slurm_spank_task_init(spank_t task, int count, char **arguments) {
    char root[4096];
    int uid = getuid(), gid = getgid();
    if (spank_getenv(task, "STANDIN_ROOT", root, sizeof root) != ESPANK_SUCCESS) return 0;
    spank_setenv(task, "PYTHONPATH", "/image/python", 1);
    prctl(PR_SET_DUMPABLE, 1);
    if (unshare(CLONE_NEWUSER | CLONE_NEWNS) != 0) return -1;
    write_to("/proc/self/setgroups", "deny", 0);
    write_to("/proc/self/uid_map", "0 %d 1", uid);
    write_to("/proc/self/gid_map", "0 %d 1", gid);
    setenv("R", root, 1);
    setenv("PATH", "/usr/bin:/bin", 1);
    if (system(MOUNTS) != 0 || chdir(root) != 0) return -1;
    if (syscall(SYS_pivot_root, ".", "old") != 0) return -1;
    return chdir("/workspace");
}
