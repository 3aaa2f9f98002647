/* Writes to a small log from many threads and their signal handlers, while one thread reads it.
 *
 * It prints how many probes it made, how many came out whole, and how many were counted as lost.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum { THREADS = 8, PROBES = 2000, SIZE = 1 << 15, MUTED = -1, LINK = 7, TEXT_AT = 64 };

struct header {
    uint64_t head, tail, room;
    _Atomic uint32_t is_on, wants_others, round, losses;
};

struct header *tap_open(int fd, uint64_t size, void *(*find_thread)(void));
size_t tap_take(char *buffer, size_t room);
int tap_own(int owner);
void tap_patch(void), tap_lies_at(const char *path);

static atomic_int made, working = THREADS;

static void *no_thread(void) { return NULL; }

/* A name is one letter, repeated as often as its place in the alphabet. */
static void probe(int length) {
    char path[40] = "/dev/";
    struct stat status;
    memset(path + 5, 'a' + length - 1, length);
    lstat(path, &status);
    made++;
}

static int is_whole(const char *path) {
    size_t length = path[5] - 'a' + 1;
    return strlen(path) == 5 + length && strspn(path + 5, (char[]){path[5], 0}) == length;
}

static void *work(void *unused) {
    for (int each = 0; each < PROBES; each++) {
        probe(1 + each % 26);
        if (each % 100 == 0)
            raise(SIGUSR1), dlsym(RTLD_DEFAULT, "puts"), sched_yield();
    }
    working--;
    return unused;
}

static int take(void) {
    static _Alignas(8) char buffer[1 << 14];
    int whole = 0;
    for (size_t size; (size = tap_take(buffer, sizeof buffer));)
        for (char *each = buffer; each < buffer + size; each += *(uint32_t *)each)
            whole += each[4] == LINK && is_whole(each + TEXT_AT);
    return whole;
}

/* The tap puts paths, environments and commands together on the stack. */
static int strain_the_buffers(void) {
    static char text[16 << 10];
    for (int length = 4000; length < 4200; length++)
        access(memset(text, 'a', length), F_OK), take();
    memset(text, '\'', sizeof text - 2);
    memcpy(text, ": ", 2);
    execve("/dev/null", (char *[]){text, NULL}, (char *[]){"LD_PRELOAD=theirs", NULL});
    return system(text) == 0;
}

int main(int count, char **words) {
    pthread_t threads[THREADS];
    int fd = memfd_create("log", MFD_ALLOW_SEALING), whole = 0;
    if (count != 2 || ftruncate(fd, SIZE) || fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW))
        return 1;
    struct header *log = tap_open(fd, SIZE, no_thread);
    tap_lies_at(words[1]);
    tap_patch();
    log->is_on = 1;
    if (!strain_the_buffers() || log->losses)
        return 1;
    signal(SIGUSR1, probe);
    tap_own(MUTED);
    for (int each = 0; each < THREADS; each++)
        pthread_create(threads + each, NULL, work, NULL);
    while (working)
        whole += take();
    for (int each = 0; each < THREADS; each++)
        pthread_join(threads[each], NULL);
    whole += take();
    return printf("%d %d %d\n", made, whole, log->losses) < 0;
}
