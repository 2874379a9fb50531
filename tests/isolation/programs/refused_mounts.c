/* Preloaded, it makes a machine that refuses the file systems that $REFUSED_MOUNTS names. */
#define _GNU_SOURCE
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

int mount(const char *source, const char *target, const char *type, unsigned long flags, const void *data) {
    if (type && strstr(getenv("REFUSED_MOUNTS"), type)) {
        errno = EPERM;
        return -1;
    }
    return syscall(SYS_mount, source, target, type, flags, data);
}
