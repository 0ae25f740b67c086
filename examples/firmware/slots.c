#include "slots.h"

#include <stdio.h>
#include <stdlib.h>

enum { ERASED = 0xFF };

static int seek(FILE *file, int slot, size_t offset)
{
    return fseek(file, (long)((size_t)slot * EDGEPC_SLOT_BYTES + offset), SEEK_SET);
}

static int read_slot(void *file, int slot, size_t offset, void *data, size_t size)
{
    return seek(file, slot, offset) != 0 || fread(data, 1, size, file) != size;
}

static int write_slot(void *file, int slot, size_t offset, const void *data, size_t size)
{
    return seek(file, slot, offset) != 0 || fwrite(data, 1, size, file) != size || fflush(file) != 0;
}

static int erase_slot(void *file, int slot)
{
    int failed = seek(file, slot, 0) != 0;
    for (size_t byte = 0; byte < EDGEPC_SLOT_BYTES; byte++) {
        failed |= fputc(ERASED, file) == EOF;
    }
    return failed;
}

edgepc_flash slots_open(const char *path)
{
    FILE *file = fopen(path, "r+b");
    if (file == NULL) {
        file = fopen(path, "w+b");
        if (file == NULL || erase_slot(file, 0) || erase_slot(file, 1)) {
            printf("cannot write \"%s\"\n", path);
            exit(EXIT_FAILURE);
        }
    }
    const edgepc_flash flash = {read_slot, write_slot, erase_slot, file};
    return flash;
}
