/* A preload that kills its process as the tap copies a certain name into the room it reserved. */
#include <signal.h>
#include <string.h>

void *memcpy(void *to, const void *from, size_t size) {
    if (size == 6 && memcmp(from, "/fatal", 6) == 0)
        raise(SIGKILL);
    for (size_t each = 0; each < size; each++)
        ((volatile char *)to)[each] = ((const char *)from)[each];
    return to;
}
