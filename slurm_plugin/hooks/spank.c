/* nccl-triage: a SPANK plugin that does what task_prolog.sh does. It is for sites with Pyxis,
 * where a TaskProlog would run inside the job's container. It never fails a task.
 *
 * plugstack.conf:  optional /path/nccl_triage.so <the node's state_dir>/jobs
 *
 * It works before or after Pyxis, with one exception. Pyxis writes the image's variables over the
 * task's, and no later call reaches a plugin. So before Pyxis, an image's PYTHONPATH hides
 * the capture module and the pulse.
 *
 * install/hook_scripts.py fills in the blanks, and compiles this. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <slurm/spank.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

SPANK_PLUGIN(nccl_triage, 1)

/* Declare a string and format it. If it does not fit, the calling function gives up. */
#define TEXT(name, ...)  \
    char name[PATH_MAX]; \
    if (snprintf(name, PATH_MAX, __VA_ARGS__) >= PATH_MAX) return 0

/* Slurm numbers the batch script's step, and its other special steps, above this. */
#define HIGHEST_NORMAL_STEP 0xffffff00
/* With more tasks on a node than it can have GPUs, this is no torch job. */
#define MOST_RANKS_ON_A_NODE 64
#define HELPER_WAIT_MS 2000

/* torch 2.8 renamed these two variables. Where a job sets both names, the later one here wins. */
static const char *const BUFFER_SIZE_NAMES[] = {"@OLD_BUFFER_SIZE@", "@BUFFER_SIZE@"};
static const char *const DUMP_PREFIX_NAMES[] = {"@OLD_DUMP_PREFIX@", "@DUMP_PREFIX@"};
enum { OLD, NEW };
static const char DEFAULT_BUFFER_SIZE[] = "@DEFAULT_BUFFER_SIZE@";
static const char SITE_HAS_OLD_TORCH[] = @OLD_TORCH@;
/* It holds the values that we gave the old names because we had found an old torch. */
static const char OLD_VALUES[] = "NCCL_TRIAGE_OLD_VALUES";

static const char PYTHON[] = @PYTHON@;
static const char PACKAGES[] = @PACKAGES@;
static const char HELPER[] = "import os, sys\n"
                             "sys.path.append(sys.argv[1])\n"
                             "from slurm_plugin.task_helper import main\n"
                             "main(*sys.argv[2:])\n"
                             "os._exit(0)";

/* The node's own root folder, from before Pyxis moved the task into its container. */
static int node_root = -1;

/* Return the task's variable, read into `value`, or `otherwise` if it is unset or empty. */
static const char *get(spank_t task, const char *name, char *value, const char *otherwise) {
    int is_set = spank_getenv(task, name, value, PATH_MAX) == ESPANK_SUCCESS && *value;
    return is_set ? value : otherwise;
}

static int starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

/* Append the line `first path` to one of the lists in the job's folder. */
static int add_to_list(const char *job, const char *list, const char *first, const char *path) {
    TEXT(name, "%s/user/%s", job, list);
    int file = open(name, O_WRONLY | O_APPEND | O_CREAT | O_NONBLOCK | O_CLOEXEC, 0600);
    if (file >= 0) {
        dprintf(file, "%s %s\n", first, path);
        close(file);
    }
    return 0;
}

/* List one of the batch script's output files, with its size now. The file is already open, so
 * its name pattern need not be expanded. */
static int list_output(const char *job, int descriptor) {
    char path[PATH_MAX] = "";
    struct stat status;
    TEXT(link, "/proc/self/fd/%d", descriptor);
    if (fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode)) return 0;
    if (readlink(link, path, PATH_MAX - 1) < 1) return 0;
    TEXT(size, "%lld", (long long)status.st_size);
    return add_to_list(job, "logs", size, path);
}

/* List a dump path of the user's own, once for each node. */
static int list_own_prefix(spank_t task, const char *job, const char *prefix) {
    char first[PATH_MAX], second[PATH_MAX];
    if (strcmp(get(task, "SLURM_LOCALID", first, "0"), "0") != 0) return 0;
    TEXT(share, "%s %s", get(task, "SLURM_NODEID", first, "0"),
         get(task, "SLURM_NNODES", second, "1"));
    if (prefix[0] == '/') return add_to_list(job, "elsewhere", share, prefix);
    TEXT(absolute, "%s/%s", get(task, "PWD", first, ""), prefix);
    return add_to_list(job, "elsewhere", share, absolute);
}

/* Keep the user's buffer size. A step inherits our default from the batch script, so that value
 * does not count as the user's. */
static void set_buffer_size(spank_t task) {
    char size[PATH_MAX], given[PATH_MAX];
    strcpy(size, DEFAULT_BUFFER_SIZE);
    for (int i = 0; i < 2; i++) {
        if (get(task, BUFFER_SIZE_NAMES[i], given, NULL) && strcmp(given, DEFAULT_BUFFER_SIZE) != 0)
            strcpy(size, given);
    }
    spank_setenv(task, BUFFER_SIZE_NAMES[NEW], size, 1);
}

/* Keep the user's dump prefix. One under `jobs` is ours, inherited from the batch script. */
static void set_dump_prefix(spank_t task, const char *jobs, const char *job, const char *ours) {
    char prefix[PATH_MAX], given[PATH_MAX];
    strcpy(prefix, ours);
    for (int i = 0; i < 2; i++) {
        if (get(task, DUMP_PREFIX_NAMES[i], given, NULL) && !starts_with(given, jobs))
            strcpy(prefix, given);
    }
    spank_setenv(task, DUMP_PREFIX_NAMES[NEW], prefix, 1);
    if (strcmp(prefix, ours) != 0) list_own_prefix(task, job, prefix);
}

/* Become slurm_plugin/task_helper, with the node's files even if the task is in a container. */
static int exec_helper(spank_t task, const char *step, pid_t task_pid, int answer) {
    struct stat node, here;
    int in_container = fstat(node_root, &node) == 0 && stat("/", &here) == 0 &&
                       (node.st_dev != here.st_dev || node.st_ino != here.st_ino);
    /* The user may do this inside the container's user namespace, and gains no rights by it. */
    if (in_container && (fchdir(node_root) != 0 || chroot(".") != 0)) return 0;
    if (spank_get_item(task, S_JOB_ENV, &environ) != ESPANK_SUCCESS) return 0;
    unsetenv("LD_LIBRARY_PATH");
    unsetenv("LD_PRELOAD");
    int nothing = open("/dev/null", O_RDWR);
    if (dup2(nothing, STDIN_FILENO) < 0 || dup2(nothing, STDERR_FILENO) < 0) return 0;
    if (dup2(answer, STDOUT_FILENO) < 0) return 0;
    for (int other = STDERR_FILENO + 1; other < 1024; other++) close(other);
    TEXT(pid, "%d", (int)task_pid);
    const char *place = in_container ? "container" : "host";
    return execl(PYTHON, PYTHON, "-I", "-S", "-c", HELPER, PACKAGES, step, pid, place, NULL);
}

/* Start the helper, which stays to see where the step's output goes, and return whether it says
 * that the task's torch is old. It may touch a file server, so it is left behind if it is slow. */
static int ask_helper(spank_t task, const char *step) {
    int ends[2];
    char answer[16] = "";
    pid_t task_pid = getpid();
    if (pipe2(ends, O_CLOEXEC) != 0) return 0;
    pid_t child = fork();
    if (child == 0) { /* It forks again, so that the task has no child that it did not make. */
        if (setsid() >= 0 && fork() == 0) exec_helper(task, step, task_pid, ends[1]);
        _exit(0);
    }
    close(ends[1]);
    if (child > 0) waitpid(child, NULL, 0);
    struct pollfd waiting = {.fd = ends[0], .events = POLLIN};
    int has_answered = poll(&waiting, 1, HELPER_WAIT_MS) > 0 &&
                       read(ends[0], answer, sizeof answer - 1) > 0;
    close(ends[0]);
    return has_answered && strcmp(answer, "old\n") == 0;
}

/* Ask the helper in each task. In a step of very many tasks, one helper on each node is enough. */
static int finds_old_torch(spank_t task, const char *step, int is_batch_script) {
    char value[PATH_MAX];
    int tasks_on_node = atoi(get(task, "SLURM_STEP_TASKS_PER_NODE", value, "1"));
    if (is_batch_script || tasks_on_node <= MOST_RANKS_ON_A_NODE) return ask_helper(task, step);
    if (strcmp(get(task, "SLURM_LOCALID", value, ""), "0") == 0) ask_helper(task, step);
    return 0;
}

/* A step inherits the old names that we gave its batch script, which may have chosen another torch
 * since. Take them away, unless the job has changed them. */
static int forget_our_old_names(spank_t task) {
    char size[PATH_MAX], prefix[PATH_MAX], ours[PATH_MAX];
    TEXT(values, "%s %s", get(task, BUFFER_SIZE_NAMES[OLD], size, ""),
         get(task, DUMP_PREFIX_NAMES[OLD], prefix, ""));
    if (strcmp(values, get(task, OLD_VALUES, ours, "")) != 0) return 0;
    spank_unsetenv(task, BUFFER_SIZE_NAMES[OLD]);
    spank_unsetenv(task, DUMP_PREFIX_NAMES[OLD]);
    spank_unsetenv(task, OLD_VALUES);
    return 0;
}

/* A new torch warns if it finds an old name, so set those only where there is a reason to. */
static int set_old_names(spank_t task, int found_old_torch) {
    char size[PATH_MAX] = "", prefix[PATH_MAX] = "";
    int are_wanted = strcmp(SITE_HAS_OLD_TORCH, "yes") == 0 ||
                     get(task, BUFFER_SIZE_NAMES[OLD], size, NULL) ||
                     get(task, DUMP_PREFIX_NAMES[OLD], prefix, NULL);
    if (!are_wanted && !found_old_torch) return 0;
    spank_setenv(task, BUFFER_SIZE_NAMES[OLD], get(task, BUFFER_SIZE_NAMES[NEW], size, ""), 1);
    spank_setenv(task, DUMP_PREFIX_NAMES[OLD], get(task, DUMP_PREFIX_NAMES[NEW], prefix, ""), 1);
    /* Only an old torch must be told this. In the oldest, it delays a failed job's end. */
    spank_setenv(task, "@DUMP_ON_TIMEOUT@", "1", 0);
    TEXT(values, "%s %s", size, prefix);
    if (!are_wanted) spank_setenv(task, OLD_VALUES, values, 1);
    return 0;
}

/* Return whether the Prolog left a module in this folder, and the user has not opted out of it. */
static int is_wanted(spank_t task, const char *module_folder, const char *opt_out) {
    char value[PATH_MAX];
    return access(module_folder, R_OK) == 0 && strcmp(get(task, opt_out, value, ""), "0") != 0;
}

/* Give the pulse its folder, and return whether that was done. A folder that is not under `jobs`
 * is that of `nccl-triage run`, which watches by itself. */
static int set_pulse_folder(spank_t task, const char *jobs, const char *job) {
    char given[PATH_MAX];
    TEXT(ours, "%s/", jobs);
    if (!starts_with(get(task, "NCCL_TRIAGE_PULSE_DIR", given, ours), ours)) return 0;
    TEXT(folder, "%s/pulse", job);
    TEXT(mark, "%s/heterogeneous", folder);
    if (get(task, "SLURM_HET_SIZE", given, NULL)) mknod(mark, S_IFREG | 0600, 0);
    return spank_setenv(task, "NCCL_TRIAGE_PULSE_DIR", folder, 1) == ESPANK_SUCCESS;
}

/* Put the capture module and the pulse on PYTHONPATH, if they are wanted. Each loads the next. */
static int load_modules(spank_t task, const char *jobs, const char *job, const char *prefix) {
    char python_path[PATH_MAX] = "";
    TEXT(capture, "%s/python", job);
    TEXT(pulse, "%s/pulse_python", job);
    int has_capture = is_wanted(task, capture, "NCCL_TRIAGE_CAPTURE");
    int has_pulse = is_wanted(task, pulse, "NCCL_TRIAGE_WATCH") && set_pulse_folder(task, jobs, job);
    if (has_capture) spank_setenv(task, "NCCL_TRIAGE_CAPTURE_PREFIX", prefix, 1);
    TEXT(modules, "%s%s%s", has_capture ? capture : "", has_capture && has_pulse ? ":" : "",
         has_pulse ? pulse : "");
    if (spank_getenv(task, "PYTHONPATH", python_path, PATH_MAX) == ESPANK_NOSPACE) return 0;
    if (starts_with(python_path, modules)) return 0; /* It always does if there are none. */
    TEXT(longer, "%s%s%s", modules, *python_path ? ":" : "", python_path);
    spank_setenv(task, "PYTHONPATH", longer, 1);
    return 0;
}

/* Slurm calls this in each task, before it calls any plugin's slurm_spank_task_init. */
int slurm_spank_task_init_privileged(spank_t task, int count, char **arguments) {
    node_root = open("/", O_PATH | O_CLOEXEC);
    return 0;
}

/* Slurm calls this in each task, as the job's user, just before the task starts. */
int slurm_spank_task_init(spank_t task, int count, char **arguments) {
    uint32_t job_id, step_id;
    if (count < 1) return 0;
    if (spank_get_item(task, S_JOB_ID, &job_id) != ESPANK_SUCCESS) return 0;
    if (spank_get_item(task, S_JOB_STEPID, &step_id) != ESPANK_SUCCESS) return 0;
    const char *jobs = arguments[0];
    int is_batch_script = step_id > HIGHEST_NORMAL_STEP;
    TEXT(job, "%s/%u", jobs, job_id);
    TEXT(step, is_batch_script ? "%s/user/step-batch" : "%s/user/step%u", job, step_id);
    mkdir(step, 0700);
    if (access(step, W_OK) != 0) return 0;
    if (is_batch_script) {
        list_output(job, STDOUT_FILENO);
        list_output(job, STDERR_FILENO);
    }

    TEXT(prefix, "%s/rank_", step);
    forget_our_old_names(task);
    set_buffer_size(task);
    set_dump_prefix(task, jobs, job, prefix);
    set_old_names(task, finds_old_torch(task, step, is_batch_script));
    return load_modules(task, jobs, job, prefix);
}
