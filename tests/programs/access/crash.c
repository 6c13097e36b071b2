/* crash null|constant|overflow|sent|trap: dies of a signal of its own, with transfers pending. */
#include "pending.h"

#include <signal.h>
#include <sys/resource.h>

static const char constant[PAGES] PAGE_ALIGNED = "constant";

static int recurse(volatile char *caller)
{
    volatile char frame[1024] = {*caller};
    return frame[0] ? recurse(frame) + frame[1] : 0;
}

int main(int argc, char **argv)
{
    uint64_t word;
    MPI_Request requests[3];
    NEED(argc == 2);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    setrlimit(RLIMIT_STACK, &(struct rlimit){4 << 20, 4 << 20});
    MPI_Init(NULL, NULL);
    MPI_Irecv(new_pages(OLD), BYTES(PAGES), &requests[0]);
    MPI_Irecv(&word, BYTES(8), &requests[1]);
    MPI_Isend(constant, PAGES, MPI_BYTE, peer, 1, WORLD, &requests[2]);

    /* A store to a pending send would go through, but this one's pages were never writable. */
    volatile char *volatile target = !strcmp(argv[1], "constant") ? (char *)constant : NULL;
    if (!strcmp(argv[1], "overflow"))
        recurse(&(char){1});
    else if (!strcmp(argv[1], "sent"))
        raise(SIGSEGV);
    else if (!strcmp(argv[1], "trap"))
        raise(SIGTRAP);
    else
        *target = 1;
    puts("survived");
}
