/* Another tool: it counts transfers through the profiling interface, and, with -DWRAP_LIBC,
 * frees and unmappings through the next definitions. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>

static int transfers, frees, unmappings;

int MPI_Sendrecv(const void *out, int out_count, MPI_Datatype out_type, int to, int out_tag,
                 void *in, int in_count, MPI_Datatype in_type, int from, int in_tag, MPI_Comm comm,
                 MPI_Status *status)
{
    int error = PMPI_Sendrecv(out, out_count, out_type, to, out_tag, in, in_count, in_type, from,
                              in_tag, comm, status);
    transfers++;
    return error;
}

int MPI_Finalize(void)
{
    printf("tool: %d transfers, %d frees, %d unmappings\n", transfers, frees, unmappings);
    return PMPI_Finalize();
}

#ifdef WRAP_LIBC
/* Both count only the program's own buffers, by their size. */
#define BUFFER_BYTES (512 << 10)
#include <malloc.h>

void free(void *block)
{
    static void (*next)(void *);
    static int is_looking;
    /* dlsym may itself free. */
    if (!next && !is_looking++)
        next = dlsym(RTLD_NEXT, "free");
    frees += malloc_usable_size(block) / 8192 == BUFFER_BYTES / 8192;
    if (next)
        next(block);
}

int munmap(void *address, size_t length)
{
    unmappings += length == BUFFER_BYTES;
    return ((int (*)(void *, size_t))dlsym(RTLD_NEXT, "munmap"))(address, length);
}
#endif
