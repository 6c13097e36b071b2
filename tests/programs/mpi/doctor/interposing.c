/* Linked with MPICH, this is a library that, like MVAPICH2, hears of releases only through the
 * munmap and free that it exports. It lists the probe's in the file that HEARD names.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <malloc.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define MIB (1 << 20)

void __libc_free(void *block);

static int heard = -1;

int MPI_Init(int *argc, char ***argv)
{
    int error = PMPI_Init(argc, argv);
    heard = open(getenv("HEARD"), O_WRONLY | O_CREAT | O_APPEND, 0600);
    return error;
}

int munmap(void *address, size_t length)
{
    if (heard >= 0 && length == MIB)
        dprintf(heard, "munmap\n");
    return syscall(SYS_munmap, address, length);
}

void free(void *block)
{
    if (heard >= 0 && malloc_usable_size(block) >= 64 * MIB)
        dprintf(heard, "free\n");
    __libc_free(block);
}
