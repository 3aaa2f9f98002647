/* A library that is slow to relocate. One that needs it is listed, but unfinished, for as long. */
#include <unistd.h>

static void nothing(void) {}

static void (*choose(void))(void) {
    usleep(200000);
    return nothing;
}

static void chosen(void) __attribute__((ifunc("choose")));

void use(void) { chosen(); }
