/* The driver's mapping calls. Which of them go through libc is part of what it imitates. */
#include "../raw_syscall.h"
#include "driver.h"
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { READ_WRITE = PROT_READ | PROT_WRITE, NO_PAGES = MAP_PRIVATE | MAP_ANONYMOUS };

/* Open MPI up to 4.0.1 ignores MAP_FIXED. STANDIN_RAW_OVERLAY=1 makes newer stacks as deaf. It
 * covers the mapping of new pages too, since they would take that for a release as well. */
static bool overlay(char *start, size_t length, int protection, int flags, int file)
{
    const char *raw = getenv("STANDIN_RAW_OVERLAY");
    if (raw && !strcmp(raw, "1"))
        return raw_syscall(SYS_mmap, start, length, protection, flags | MAP_FIXED, file, 0) >= 0;
    return mmap(start, length, protection, flags | MAP_FIXED, file, 0) != MAP_FAILED;
}

/* Inaccessible addresses, aligned to a unit. Null if there are none. */
char *reserve_addresses(size_t length)
{
    size_t padded = length + UNIT - getpagesize();
    char *mapping = mmap(NULL, padded, PROT_NONE, NO_PAGES, -1, 0);
    if (mapping == MAP_FAILED)
        return NULL;
    char *start = (char *)round_up((uintptr_t)mapping, UNIT);
    if (start > mapping)
        munmap(mapping, start - mapping);
    if (start + length < mapping + padded)
        munmap(start + length, mapping + padded - (start + length));
    return start;
}

/* Takes the place of the device file that backs some of the real driver's mappings. */
int new_page_file(size_t length)
{
    int file = memfd_create("standin-cuda", MFD_CLOEXEC);
    if (file < 0 || ftruncate(file, length))
        abort();
    return file;
}

bool map_pages(char *start, size_t length, int file)
{
    int flags = MAP_SHARED | (file == ANONYMOUS ? MAP_ANONYMOUS | MAP_POPULATE : 0);
    return overlay(start, length, READ_WRITE, flags, file);
}

void drop_pages(char *start, size_t length)
{
    overlay(start, length, PROT_NONE, NO_PAGES, -1);
}

/* Storage is memory as the device sees it, so no hook on the host may hear of it. */
char *map_storage(size_t length, int file, size_t offset)
{
    int flags = file == ANONYMOUS ? MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE : MAP_SHARED;
    long start = raw_syscall(SYS_mmap, NULL, length, READ_WRITE, flags, file, offset);
    return start < 0 ? NULL : (char *)start;
}

/* A second view of shared pages. Like DMA, it is blind to the first one's protection and
 * watchpoints. */
char *alias_storage(char *start, size_t length)
{
    long alias = raw_syscall(SYS_mremap, start, 0, length, MREMAP_MAYMOVE, 0, 0);
    return alias < 0 ? NULL : (char *)alias;
}

/* Moves storage, in place and with its bytes, into a file that another process can map. */
int share_storage(char *storage, size_t length)
{
    int file = new_page_file(length);
    if (write(file, storage, length) != (ssize_t)length ||
        raw_syscall(SYS_mmap, storage, length, READ_WRITE, MAP_SHARED | MAP_FIXED, file, 0) < 0)
        abort();
    return file;
}

void unmap_storage(char *storage, size_t length)
{
    raw_syscall(SYS_munmap, storage, length, 0, 0, 0, 0);
}
