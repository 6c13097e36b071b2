/* Gives a buffer new pages by a system call instruction, while no descriptor is free. */

#define _GNU_SOURCE
#include <sys/resource.h>

#include "need.h"
#include "pages.h"

enum { SIZE = 1 << 20 };

static char inbox[SIZE];

static void send_to_self(char *buffer, int value)
{
    memset(buffer, value, SIZE);
    MPI_Sendrecv(buffer, SIZE, MPI_CHAR, 0, 0, inbox, SIZE, MPI_CHAR, 0, 0, MPI_COMM_SELF,
                 MPI_STATUS_IGNORE);
}

int main(int argc, char **argv)
{
    struct rlimit usual;
    MPI_Init(&argc, &argv);
    NEED(getrlimit(RLIMIT_NOFILE, &usual) == 0);
    NEED(setrlimit(RLIMIT_NOFILE, &(struct rlimit){3, usual.rlim_max}) == 0);

    char *buffer = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    send_to_self(buffer, 1);
    NEED(raw_syscall(SYS_madvise, buffer, SIZE, MADV_DONTNEED, 0, 0) == 0);
    send_to_self(buffer, 2);

    NEED(setrlimit(RLIMIT_NOFILE, &usual) == 0);
    return MPI_Finalize();
}
