/* IPC memory handles. A handle names an open file of its owner, and a mapping of that file keeps
 * the memory after the owner has freed it. */
#include "driver.h"
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

struct exported {
    pid_t owner;
    int file;
    ino_t inode; /* tells the file from a later one of that number */
    unsigned long long block_id;
    size_t offset, length;
};
_Static_assert(sizeof(struct exported) <= sizeof(CUipcMemHandle), "an export must fit a handle");

struct import {
    struct import *next;
    struct exported exported;
    struct block *block;
    unsigned opens;
};

static struct import *imports;

static ino_t inode_of(int file)
{
    struct stat status;
    return fstat(file, &status) ? 0 : status.st_ino;
}

CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr address)
{
    ENTER(LIVE_CONTEXT);
    struct block *block = block_overlapping((void *)address, 1);
    if (!block || block->kind != DEVICE)
        return CUDA_ERROR_INVALID_VALUE;
    size_t offset;
    int file = file_of_allocation(block, &offset);
    struct exported exported = {getpid(), file, inode_of(file), block->id, offset, block->length};
    memcpy(memset(handle, 0, sizeof *handle), &exported, sizeof exported);
    return CUDA_SUCCESS;
}

/* The storage of an exported block, or null once the owner has freed it. */
static char *map_export(const struct exported *exported)
{
    char path[64];
    struct stat status;
    snprintf(path, sizeof path, "/proc/%d/fd/%d", exported->owner, exported->file);
    if (stat(path, &status) || status.st_ino != exported->inode)
        return NULL;
    int file = open(path, O_RDWR | O_CLOEXEC);
    if (file < 0)
        return NULL;
    char *storage = map_storage(exported->offset + exported->length, file, 0);
    close(file);
    return storage ? storage + exported->offset : NULL;
}

static struct import *new_import(const struct exported *exported)
{
    char *storage = map_export(exported);
    if (!storage)
        return NULL;
    char *start = reserve_addresses(round_up(exported->length, UNIT));
    struct import *import = malloc(sizeof *import);
    if (!start || !import)
        abort();
    *import = (struct import){imports, *exported,
                              add_block(IMPORTED, start, exported->length, import), 0};
    import->block->storage = storage;
    return imports = import;
}

CUresult cuIpcOpenMemHandle(CUdeviceptr *address, CUipcMemHandle handle, unsigned flags)
{
    (void)flags;
    ENTER(LIVE_CONTEXT);
    struct exported exported;
    memcpy(&exported, &handle, sizeof exported);
    if (exported.owner == getpid())
        return CUDA_ERROR_INVALID_CONTEXT;
    struct import *import = imports;
    while (import && memcmp(&import->exported, &exported, sizeof exported))
        import = import->next;
    if (!import && !(import = new_import(&exported)))
        return CUDA_ERROR_INVALID_VALUE;
    import->opens++;
    *address = (CUdeviceptr)import->block->start;
    return CUDA_SUCCESS;
}

void end_import(struct block *block)
{
    struct import *import = block->owner, **link = &imports;
    finish_all_work();
    while (*link != import)
        link = &(*link)->next;
    *link = import->next;
    unmap_storage(block->storage - import->exported.offset,
                  import->exported.offset + block->length);
    munmap(block->start, round_up(block->length, UNIT));
    remove_block(block);
    free(import);
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address)
{
    ENTER(LIVE_CONTEXT);
    struct block *block = block_starting_at((void *)address, IMPORTED);
    if (!block)
        return CUDA_ERROR_INVALID_VALUE;
    if (--((struct import *)block->owner)->opens == 0)
        end_import(block);
    return CUDA_SUCCESS;
}
