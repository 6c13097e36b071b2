/* A preload that makes a stack fail. It hangs for good once a hole is punched, crashes when a
 * segment is detached, and crashes while the heap routes allocate, which is before any release.
 * The hanging rank leaves its process id in the file that HUNG_PIDS names.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Open MPI makes these calls too, but only while it starts. */
static int has_mpi_started(void)
{
    int (*initialized)(int *) = dlsym(RTLD_DEFAULT, "MPI_Initialized"), flag = 0;
    return initialized && initialized(&flag) == 0 && flag;
}

int fallocate(int file, int mode, off_t offset, off_t length)
{
    if (!(mode & FALLOC_FL_PUNCH_HOLE))
        return syscall(SYS_fallocate, file, mode, offset, length);
    signal(SIGTERM, SIG_IGN);
    dprintf(open(getenv("HUNG_PIDS"), O_WRONLY | O_CREAT | O_APPEND, 0600), "%d\n", getpid());
    for (;;)
        pause();
}

int shmdt(const void *address)
{
    return has_mpi_started() ? raise(SIGKILL) : syscall(SYS_shmdt, address);
}

int mallopt(int option, int value)
{
    (void)value;
    return option == M_MMAP_MAX && has_mpi_started() ? raise(SIGKILL) : 1;
}
