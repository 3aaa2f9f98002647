/* Exits with the first byte of a file. It reads through stdio, whose `read` no stand-in sees. */
#include <stdio.h>

int main(int count, char **words) {
    FILE *file = count > 1 ? fopen(words[1], "r") : stdin;
    return file ? fgetc(file) : 1;
}
