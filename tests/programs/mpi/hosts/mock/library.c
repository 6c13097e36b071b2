/* A one-rank MPI that, like MVAPICH2 2.x, learns of releases by exporting its own allocator and
 * munmap. MPI_Finalize prints how many calls reached them since MPI_Init. */
#define _GNU_SOURCE
#pragma GCC diagnostic ignored "-Wunused-parameter"
#include "mpi.h"

#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define PAGE 4096

static struct {
    int malloc, calloc, realloc, memalign, free, munmap;
} seen;

/* A block has pages of its own, after one that holds its size and nothing like glibc's header. */
static void *allocate(size_t size)
{
    char *pages = mmap(NULL, PAGE + size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    memset(pages, 0xff, PAGE);
    *(size_t *)pages = size;
    return pages + PAGE;
}

static size_t size_of(void *block)
{
    return block ? *(size_t *)((char *)block - PAGE) : 0;
}

static void release(void *block)
{
    if (block)
        syscall(SYS_munmap, (char *)block - PAGE, PAGE + size_of(block));
}

void *malloc(size_t size) { return seen.malloc++, allocate(size); }
void *calloc(size_t count, size_t size) { return seen.calloc++, allocate(count * size); }
void *memalign(size_t alignment, size_t size) { return seen.memalign++, allocate(size); }
void free(void *block) { seen.free++, release(block); }
int munmap(void *at, size_t length) { return seen.munmap++, syscall(SYS_munmap, at, length); }

void *realloc(void *block, size_t size)
{
    void *moved = memcpy(allocate(size), block, size < size_of(block) ? size : size_of(block));
    release(block);
    seen.realloc++;
    return moved;
}

#define DEFINE(name, ...)                                                                     \
    int MPI_##name(__VA_ARGS__) __attribute__((weak, alias("PMPI_" #name)));                  \
    int PMPI_##name(__VA_ARGS__)

DEFINE(Init, int *argc, char ***argv) { return memset(&seen, 0, sizeof seen), 0; }
DEFINE(Abort, MPI_Comm comm, int status) { _exit(status); }
DEFINE(Comm_rank, MPI_Comm comm, int *rank) { return *rank = 0; }
DEFINE(Comm_size, MPI_Comm comm, int *size) { return *size = 1, 0; }
DEFINE(Comm_test_inter, MPI_Comm comm, int *flag) { return *flag = 0; }
DEFINE(Type_size, MPI_Datatype type, int *size) { return *size = 1, 0; }
DEFINE(Type_get_extent, MPI_Datatype type, long *low, long *n) { return *n = 1, *low = 0; }
DEFINE(Type_get_true_extent, MPI_Datatype type, long *low, long *n) { return *n = 1, *low = 0; }

DEFINE(Get_library_version, char *text, int *length)
{
    return *length = sprintf(text, "MVAPICH2 Version      :\t2.3.7\n"), 0;
}

DEFINE(Sendrecv, const void *out, int out_count, MPI_Datatype out_type, int to, int out_tag,
       void *in, int in_count, MPI_Datatype in_type, int from, int in_tag, MPI_Comm comm,
       int *status)
{
    return memcpy(in, out, out_count), 0;
}

DEFINE(Finalize, void)
{
    printf("malloc %d, calloc %d, realloc %d, memalign %d, free %d, munmap %d\n", seen.malloc,
           seen.calloc, seen.realloc, seen.memalign, seen.free, seen.munmap);
    return 0;
}
