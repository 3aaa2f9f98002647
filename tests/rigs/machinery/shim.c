/* Preloaded into a process, this stops it before each file system call and asks a supervisor.
 *
 * The supervisor (victim.py) holds all the policy. While the process waits it can look at the
 * disk, run a rival, or send SIGKILL. It answers with an errno to fail the call, or with the
 * number of bytes that the call may write. Threads take turns, so when a question arrives,
 * every earlier call has finished.
 */
#define _GNU_SOURCE
#undef _FORTIFY_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/fs.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

struct call {
    const char *name;
    int fd; /* the file, or the folder that `path` is relative to */
    const char *path;
    int flags;
    int64_t offset; /* of a write; HERE for the file position */
    size_t size;    /* of a write; the supervisor may lower it */
    int asked;
};

enum { HERE = -1, CWD = AT_FDCWD };

static int supervisor = -1;
static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;

static void detach(void) { supervisor = -1; }

/* Start asking on this socket, or stop with -1. Forked children never ask. */
void shim_attach(int socket)
{
    pthread_atfork(NULL, NULL, detach);
    supervisor = socket;
}

/* Return 0 to go ahead, or -1 with errno set. */
static int ask(struct call *call)
{
    struct stat file;
    int64_t answer[2]; /* errno, size */
    char question[8192];
    int peer = supervisor; /* another thread may detach while this one waits */

    if (peer < 0)
        return 0;
    if (!call->path) {
        /* A write to a pipe can block, and must not do so while it has the turn. */
        if (fstat(call->fd, &file) || !(S_ISREG(file.st_mode) || S_ISDIR(file.st_mode)))
            return 0;
        if (call->size)
            call->flags = fcntl(call->fd, F_GETFL);
        if (call->offset == HERE)
            call->offset = call->flags & O_APPEND ? file.st_size : lseek(call->fd, 0, SEEK_CUR);
    }
    int length = snprintf(question, sizeof question, "%s %d %d %lld %zu %.4096s", call->name,
                          call->fd, call->flags, (long long)call->offset, call->size,
                          call->path ? call->path : "");
    pthread_mutex_lock(&turn);
    if (TEMP_FAILURE_RETRY(send(peer, question, length, MSG_NOSIGNAL)) != length ||
        TEMP_FAILURE_RETRY(recv(peer, answer, sizeof answer, 0)) != sizeof answer)
        _exit(99); /* never run on unsupervised */
    if (answer[0]) {
        pthread_mutex_unlock(&turn);
        errno = answer[0];
        return -1;
    }
    call->size = answer[1];
    call->asked = 1;
    return 0;
}

/* Ask, and make the real call. The arguments after `failure` initialise a `struct call`. */
#define FORWARD(function, arguments, failure, ...)          \
    static __typeof__(function) *real;                      \
    if (!real)                                              \
        real = dlsym(RTLD_NEXT, #function);                 \
    struct call call = {__VA_ARGS__};                       \
    if (ask(&call))                                         \
        return failure;                                     \
    __auto_type result = real arguments;                    \
    if (call.asked)                                         \
        pthread_mutex_unlock(&turn);                        \
    return result

#define WRAP(type, function, parameters, arguments, ...)    \
    type function parameters { FORWARD(function, arguments, -1, __VA_ARGS__); }

/* glibc has two names for each call that takes an offset. */
#define WRAP64(type, function, ...) \
    WRAP(type, function, __VA_ARGS__) WRAP(type, function##64, __VA_ARGS__)

#define LAST_ARGUMENT(type, after) \
    ({ va_list rest; va_start(rest, after); type last = va_arg(rest, type); va_end(rest); last; })

/* The start of a vector, when the supervisor has shortened the write. */
static struct iovec *clip(struct iovec *into, const struct iovec *from, int count, size_t size)
{
    for (int i = 0; i < count; size -= into[i++].iov_len) {
        into[i] = from[i];
        if (into[i].iov_len > size)
            into[i].iov_len = size;
    }
    return into;
}

static size_t total(const struct iovec *vector, int count)
{
    size_t size = 0;
    while (count > 0)
        size += vector[--count].iov_len;
    return size;
}

#define CLIPPED clip(__builtin_alloca(n * sizeof *v), v, n, call.size)
typedef const char *str;

/* Opening */
WRAP64(int, open, (str p, int f, ...), (p, f, LAST_ARGUMENT(mode_t, f)), "open", CWD, p, f)
WRAP64(int, openat, (int d, str p, int f, ...), (d, p, f, LAST_ARGUMENT(mode_t, f)), "open", d, p, f)
DIR *opendir(str p) { FORWARD(opendir, (p), NULL, "open", CWD, p); }

/* Data */
WRAP(ssize_t, write, (int fd, const void *b, size_t n), (fd, b, call.size),
     "write", fd, .offset = HERE, .size = n)
WRAP64(ssize_t, pwrite, (int fd, const void *b, size_t n, off_t at), (fd, b, call.size, at),
       "write", fd, .offset = at, .size = n)
WRAP(ssize_t, writev, (int fd, const struct iovec *v, int n), (fd, CLIPPED, n),
     "write", fd, .offset = HERE, .size = total(v, n))
WRAP64(ssize_t, pwritev, (int fd, const struct iovec *v, int n, off_t at), (fd, CLIPPED, n, at),
       "write", fd, .offset = at, .size = total(v, n))
WRAP(ssize_t, pwritev64v2, (int fd, const struct iovec *v, int n, off_t at, int f),
     (fd, CLIPPED, n, at, f), "write", fd, .offset = at, .size = total(v, n))
WRAP(ssize_t, copy_file_range, (int in, off64_t *from, int fd, off64_t *to, size_t n, unsigned f),
     (in, from, fd, to, call.size, f), "write", fd, .offset = to ? *to : HERE, .size = n)
WRAP64(ssize_t, sendfile, (int fd, int in, off_t *from, size_t n), (fd, in, from, call.size),
       "write", fd, .offset = HERE, .size = n)
WRAP64(int, ftruncate, (int fd, off_t n), (fd, n), "truncate", fd)
WRAP64(int, truncate, (str p, off_t n), (p, n), "truncate", CWD, p)
WRAP64(int, fallocate, (int fd, int m, off_t at, off_t n), (fd, m, at, n), "allocate", fd)

int posix_fallocate64(int fd, off_t at, off_t n)
{
    FORWARD(posix_fallocate64, (fd, at, n), errno, "allocate", fd);
}

int ioctl(int fd, unsigned long request, ...)
{
    void *argument = LAST_ARGUMENT(void *, request);
    FORWARD(ioctl, (fd, request, argument), -1, "clone", request == FICLONE ? fd : -1);
}

/* Stores through a map make no call. Telling of the map lets the supervisor expect them. */
void *mmap64(void *at, size_t n, int protection, int f, int fd, off_t offset)
{
    int writes = protection & PROT_WRITE && f & MAP_SHARED;
    FORWARD(mmap64, (at, n, protection, f, fd, offset), MAP_FAILED, "map", writes ? fd : -1);
}
void *mmap(void *, size_t, int, int, int, off_t) __attribute__((alias("mmap64")));

/* Durability */
WRAP(int, fsync, (int fd), (fd), "sync", fd)
WRAP(int, fdatasync, (int fd), (fd), "sync", fd)
WRAP(int, syncfs, (int fd), (fd), "syncfs", fd)
WRAP(int, sync_file_range, (int fd, off_t at, off_t n, unsigned f), (fd, at, n, f), "writeback", fd)

/* Names. A call with two paths is known by its target. */
WRAP(int, rename, (str a, str p), (a, p), "rename", CWD, p)
WRAP(int, renameat, (int c, str a, int d, str p), (c, a, d, p), "rename", d, p)
WRAP(int, renameat2, (int c, str a, int d, str p, unsigned f), (c, a, d, p, f), "rename", d, p)
WRAP(int, link, (str a, str p), (a, p), "link", CWD, p)
WRAP(int, linkat, (int c, str a, int d, str p, int f), (c, a, d, p, f), "link", d, p)
WRAP(int, symlink, (str a, str p), (a, p), "link", CWD, p)
WRAP(int, symlinkat, (str a, int d, str p), (a, d, p), "link", d, p)
WRAP(int, mkdir, (str p, mode_t m), (p, m), "mkdir", CWD, p)
WRAP(int, mkdirat, (int d, str p, mode_t m), (d, p, m), "mkdir", d, p)
WRAP(int, unlink, (str p), (p), "unlink", CWD, p)
WRAP(int, unlinkat, (int d, str p, int f), (d, p, f), "unlink", d, p)
WRAP(int, rmdir, (str p), (p), "unlink", CWD, p)

/* Attributes */
WRAP(int, chmod, (str p, mode_t m), (p, m), "chmod", CWD, p)
WRAP(int, fchmod, (int fd, mode_t m), (fd, m), "chmod", fd)
WRAP(int, fchmodat, (int d, str p, mode_t m, int f), (d, p, m, f), "chmod", d, p)
WRAP(int, chown, (str p, uid_t u, gid_t g), (p, u, g), "chown", CWD, p)
WRAP(int, fchown, (int fd, uid_t u, gid_t g), (fd, u, g), "chown", fd)

/* Locks change no disk, but they are where one process overtakes another. */
int flock(int fd, int how) { FORWARD(flock, (fd, how), -1, "lock", fd, .flags = how); }
