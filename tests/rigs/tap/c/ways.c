/* Ways to get at the first byte of the file `data`, which each returns.
 *
 * This is built as a library, and as a program that prints the result of the way it is given.
 */
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#define PEEK TOOLS "/peek"

static char *words[] = {PEEK, "data", NULL}, *nothing[] = {NULL};

static int byte_of(int fd) {
    unsigned char byte;
    return read(fd, &byte, 1) == 1 && close(fd) == 0 ? byte : -1;
}

static int status_of(pid_t child) {
    int status;
    return waitpid(child, &status, 0) == child && WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

int by_open(void) { return byte_of(open("data", O_RDONLY)); }
int by_openat(void) { return byte_of(openat(open(".", O_PATH), "data", O_RDONLY)); }
int by_number(void) { return byte_of(syscall(SYS_openat, AT_FDCWD, "data", O_RDONLY)); }

int by_default_symbol(void) {
    FILE *(*found)(const char *, const char *) = dlsym(RTLD_DEFAULT, "fopen");
    return fgetc(found("data", "r"));
}

/* Processes */

#define IN_A_CHILD(name, start, action) \
    int by_##name(void) { \
        pid_t child = start(); \
        if (child == 0) \
            _exit(action); \
        return status_of(child); \
    }
IN_A_CHILD(fork, fork, by_open())
IN_A_CHILD(grandchild, fork, by_fork())
IN_A_CHILD(vfork, vfork, execv(PEEK, words))
IN_A_CHILD(execve, fork, execve(PEEK, words, nothing))
IN_A_CHILD(execveat, fork, execveat(AT_FDCWD, PEEK, words, nothing, 0))
IN_A_CHILD(execvp, fork, execvp("peek", words))
IN_A_CHILD(execl, fork, execl(PEEK, "peek", "data", NULL))
IN_A_CHILD(execlp, fork, execlp("peek", "peek", "data", NULL))
IN_A_CHILD(execle, fork, execle("/bin/sh", "sh", "-c", PEEK " $F", NULL, (char *[]){"F=data", 0}))
IN_A_CHILD(empty_environment, fork, execlp("env", "env", "-i", PEEK, "data", NULL))
IN_A_CHILD(closing_all, fork, (closefrom(0), by_open()))
IN_A_CHILD(closing_all_and_exec, fork, (closefrom(0), execv(PEEK, words)))

int by_posix_spawn(void) {
    pid_t child;
    return posix_spawn(&child, PEEK, NULL, NULL, words, nothing) ? -1 : status_of(child);
}

int by_spawn_action(void) {
    pid_t child;
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, 0, "data", O_RDONLY, 0);
    int error = posix_spawnp(&child, "peek", &actions, NULL, (char *[]){"peek", NULL}, environ);
    return error ? -1 : status_of(child);
}

int by_system(void) { return WEXITSTATUS(system("peek 'da'\"ta\"")); }

int by_popen(void) {
    FILE *pipe = popen("cat data", "r");
    int byte = fgetc(pipe);
    return pclose(pipe) == 0 ? byte : -1;
}

/* Signals and threads */

static atomic_int handled, found, is_over;

static void handle(int number) {
    int saved = errno;
    if (++handled == 500)
        found = by_open();
    close(open("/dev/null", O_RDONLY));
    errno = saved, (void)number;
}

static void *pester(void *victim) {
    while (!found)
        pthread_kill(*(pthread_t *)victim, SIGUSR1), usleep(20);
    return NULL;
}

/* The handler interrupts a thread that is nearly always inside a stand-in. */
int by_signal_handler(void) {
    pthread_t self = pthread_self(), other;
    handled = found = 0;
    signal(SIGUSR1, handle);
    pthread_create(&other, NULL, pester, &self);
    while (!found)
        if (access("/dev/absent", F_OK) == 0 || errno != ENOENT)
            found = -1;
    pthread_join(other, NULL);
    return found;
}

static void read_and_leave(void) { _exit(by_open()); }

/* Of the usual 8 KiB for a handler, the kernel may take half. Below the rest lies a guard page. */
static int on_a_small_stack(void) {
    size_t page = getpagesize(), size = 4096;
    char *pages = mmap(NULL, page + size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    ucontext_t context;
    mprotect(pages, page, PROT_NONE);
    getcontext(&context);
    context.uc_stack = (stack_t){.ss_sp = pages + page, .ss_size = size};
    makecontext(&context, read_and_leave, 0);
    return setcontext(&context);
}
IN_A_CHILD(small_stack, fork, on_a_small_stack())

static pthread_barrier_t barrier;

/* Each thread has a file of its own, and the result is their sum. */
static int in_threads(long count, void *(*work)(void *)) {
    pthread_t threads[count];
    found = 0;
    pthread_barrier_init(&barrier, NULL, count);
    for (long each = 0; each < count; each++)
        pthread_create(threads + each, NULL, work, (void *)each);
    for (long each = 0; each < count; each++)
        pthread_join(threads[each], NULL);
    return found;
}

static void *read_a_part(void *number) {
    char path[32];
    sprintf(path, "part%ld", (long)number);
    pthread_barrier_wait(&barrier);
    found += byte_of(open(path, O_RDONLY));
    return NULL;
}

/* The last of many loads does the reading, so each patch has had others to race with. */
static void *load_and_read_a_part(void *number) {
    char library[sizeof TOOLS + 32], path[32];
    sprintf(library, TOOLS "/copy%ld.so", (long)number);
    sprintf(path, "part%ld", (long)number);
    pthread_barrier_wait(&barrier);
    for (int left = 20; left--;) {
        void *handle = dlopen(library, left % 2 ? RTLD_NOW : RTLD_LAZY);
        int (*peek)(const char *) = dlsym(handle, "peek");
        found += left ? 0 : peek(path);
        dlclose(handle);
    }
    return NULL;
}

int sum_in_64_threads(void) { return in_threads(64, read_a_part); }
int sum_in_8_libraries(void) { return in_threads(8, load_and_read_a_part); }

static void *look_up_symbols(void *unused) {
    while (!is_over)
        dlsym(RTLD_DEFAULT, "puts");
    return unused;
}

IN_A_CHILD(loading_child, fork, (alarm(20), dlsym(RTLD_DEFAULT, "puts") ? by_open() : 1))

/* A child that inherits a held lock of the loader's hangs, until its alarm ends it. */
int by_forks_among_lookups(void) {
    pthread_t other;
    int byte = is_over = 0;
    pthread_create(&other, NULL, look_up_symbols, NULL);
    for (int each = 0; each < 40 && byte >= 0; each++)
        byte = by_loading_child();
    is_over = 1;
    pthread_join(other, NULL);
    return byte;
}

static void *look_up_soon(void *unused) {
    usleep(50000);
    return dlsym(RTLD_DEFAULT, "puts") ? unused : NULL;
}

/* A patch in mid-load would be overwritten by the loader. */
int by_a_slow_load(void) {
    pthread_t other;
    pthread_create(&other, NULL, look_up_soon, NULL);
    void *handle = dlopen(TOOLS "/late.so", RTLD_NOW);
    pthread_join(other, NULL);
    return ((int (*)(const char *))dlsym(handle, "peek"))("data");
}

/* These print each call with its outcome, to be compared with a run that has no tap. */

#define SHOW(call) \
    do { \
        errno = EDOM; \
        long result = (long)(call); \
        dprintf(1, "%s: %s, %m\n", #call, result == -1 ? "failed" : "done"); \
    } while (0)

int show_errno(void) {
    struct stat status;
    char text[64], endless[100000] = {0};
    memset(endless, '/', sizeof endless - 1);
    SHOW(open("data", O_RDONLY));
    SHOW(open("absent", O_RDONLY));
    SHOW(open("data/below", O_WRONLY | O_CREAT, 0600));
    SHOW(open("new", O_WRONLY | O_CREAT, 0600));
    SHOW(open(endless, O_RDONLY));
    SHOW(openat(999, "data", O_RDONLY));
    SHOW(fopen("absent", "r"));
    SHOW(stat("absent", &status));
    SHOW(mkdir("data", 0700));
    SHOW(symlink("absent", "dangling"));
    SHOW(link("dangling", "twin"));
    SHOW(readlink("dangling", text, sizeof text));
    SHOW(rename("new", "newer"));
    SHOW(unlink("newer") | unlink("twin") | unlink("dangling"));
    SHOW(opendir("absent"));
    SHOW(getenv("ABSENT"));
    SHOW(read(999, text, 1));
    SHOW(execv("absent", words));
    SHOW(dlsym(RTLD_DEFAULT, "puts"));
    return 0;
}

static void show_calls_with(void *bad) {
    struct stat status;
    char text[64];
    int fd = socket(AF_UNIX, SOCK_STREAM, 0);
    SHOW(open(bad, O_RDONLY));
    SHOW(open(bad, O_WRONLY | O_CREAT, 0600));
    SHOW(fopen(bad, "r"));
    SHOW(stat(bad, &status));
    SHOW(stat("data", bad));
    SHOW(fstatat(AT_FDCWD, bad, &status, -1));
    SHOW(syscall(SYS_statx, 0, bad, 0, 0, bad));
    SHOW(access(bad, F_OK));
    SHOW(access(bad, -1));
    SHOW(readlink(bad, text, sizeof text));
    SHOW(chdir(bad));
    SHOW(mkdir(bad, 0700));
    SHOW(unlinkat(AT_FDCWD, bad, -1));
    SHOW(truncate(bad, -1));
    SHOW(link(bad, "twin"));
    SHOW(symlink("", bad));
    SHOW(rename(bad, "other"));
    SHOW(rename("data", bad));
    SHOW(connect(fd, bad, 16));
    SHOW(connect(fd, bad, 999));
    SHOW(execve(bad, words, nothing));
    SHOW(execve("/dev/null", words, bad));
}

int show_bad_pointers(void) {
    show_calls_with(NULL);
    show_calls_with((void *)8);
    return 0;
}

int main(int count, char **given) {
    int (*way)(void) = dlsym(RTLD_DEFAULT, given[count - 1]);
    return printf("%d\n", way()) < 0;
}
