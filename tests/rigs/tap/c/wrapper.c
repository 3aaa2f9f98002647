/* A user's own preload. It says on stderr when `data` is opened, and has each way of passing a
 * call on that could lead back to it. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { HERE = -100 };

int openat(int at, const char *path, int flags, int mode) {
    return syscall(SYS_openat, at, path, flags, mode);
}

static int wrapped(const char *path, int result) {
    return strcmp(path, "data") == 0 && write(2, "WRAPPED\n", 8) < 0 ? -1 : result;
}

int open(const char *path, int flags, int mode) {
    return wrapped(path, syscall(SYS_openat, HERE, path, flags, mode));
}

int open64(const char *path, int flags, int mode) {
    int (*next)(const char *, int, int) = dlsym(RTLD_NEXT, "open64");
    return wrapped(path, next(path, flags, mode));
}
