/* Preloaded into the broker to spoil its syncs. Files in $SYNC_FAULTS say how; see syncs.py. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static const char *marker(char path[PATH_MAX], const char *name) {
    snprintf(path, PATH_MAX, "%s/%s", getenv("SYNC_FAULTS"), name);
    return path;
}

/* Commits wait for the write-ahead log. Other files are synced in the background, at any time. */
static int is_log(int descriptor) {
    char link[64], target[PATH_MAX];
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    ssize_t length = readlink(link, target, sizeof target);
    return length >= 4 && memcmp(target + length - 4, ".log", 4) == 0;
}

static int spoiled(long call, int descriptor) {
    char path[PATH_MAX];
    if (access(marker(path, "freeze"), F_OK) == 0) {
        if (is_log(descriptor)) {
            close(open(marker(path, "held"), O_CREAT | O_WRONLY, 0600));
        }
        while (access(marker(path, "freeze"), F_OK) == 0) {
            usleep(5000);
        }
    }
    /* Only once: a retry succeeds, as it does on Linux after the data is gone. */
    if (is_log(descriptor) && unlink(marker(path, "fail")) == 0) {
        errno = EIO;
        return -1;
    }
    if (access(marker(path, "skip"), F_OK) == 0) {
        return 0;
    }
    return (int)syscall(call, descriptor);
}

int fsync(int descriptor) { return spoiled(SYS_fsync, descriptor); }

int fdatasync(int descriptor) { return spoiled(SYS_fdatasync, descriptor); }
