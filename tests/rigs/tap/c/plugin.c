/* A small library. Its copies stand for as many different ones. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

int peek(const char *path) {
    FILE *file = fopen(path, "r");
    int byte = file ? fgetc(file) : -1;
    return file && fclose(file) == 0 ? byte : -1;
}

/* Only this library's RUNPATH leads to the other. */
int peek_through(const char *library, const char *path) {
    void *handle = dlopen(library, RTLD_NOW);
    return handle ? ((int (*)(const char *))dlsym(handle, "peek"))(path) : -1;
}

/* Both answers depend on who asks: the next `peek` is that of a library which this one needs. */
int finds_the_next(void) {
    void *next = dlsym(RTLD_NEXT, "peek");
    return next && next != (void *)peek;
}

int finds_itself(void) { return dlsym(RTLD_DEFAULT, "peek") == (void *)peek; }
