/* dies HOW: the last rank but one ends in that way, while the others are in a collective. */
#include <mpi.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { BYTES = 1 << 20 };

static sigjmp_buf resume;
static int *volatile nowhere;
static volatile int zero;

static void say_and_die(int number) {
    (void)!write(1, "handled\n", 8);
    signal(number, SIG_DFL);
    raise(number);
}

static void abort_job(int number) { MPI_Abort(MPI_COMM_WORLD, number); }

static void jump_back(int number) { siglongjmp(resume, number); }

static void store(int *place) { *place = 1; } /* mark: store */

static void use_released_pages(void) {
    int *pages = mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    MPI_Sendrecv_replace(pages, BYTES, MPI_BYTE, 0, 0, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
    munmap(pages, BYTES); /* mark: release */
    store(pages + 10);
}

static void survive_a_fault(void) {
    struct sigaction ours = {.sa_handler = jump_back}, seen;
    sigaction(SIGSEGV, &ours, NULL);
    sigaction(SIGSEGV, NULL, &seen);
    if (!sigsetjmp(resume, 1)) store(nowhere);
    printf("survived with %s handler\n", seen.sa_handler == jump_back ? "its own" : "another");
    fflush(stdout);
}

static int end(const char *how) {
    if (!strcmp(how, "handler")) signal(SIGSEGV, say_and_die);
    if (!strcmp(how, "handler-aborts")) signal(SIGSEGV, abort_job);
    if (!strcmp(how, "null") || !strncmp(how, "handler", 7)) store(nowhere); /* mark: caller */
    if (!strcmp(how, "released")) use_released_pages();
    if (!strcmp(how, "division")) return 100 / zero; /* mark: division */
    if (!strcmp(how, "abort")) abort(); /* mark: abort */
    if (!strcmp(how, "MPI_Abort")) MPI_Abort(MPI_COMM_WORLD, 7); /* mark: MPI_Abort */
    if (!strcmp(how, "exit")) exit(9); /* mark: exit */
    if (!strncmp(how, "survives", 8)) survive_a_fault();
    for (int fault = 0; !strcmp(how, "survives-often") && fault < 200; fault++) survive_a_fault();
    if (!strcmp(how, "survives-until-killed")) raise(SIGKILL);
    return 0;
}

int main(int argc, char **argv) {
    int rank, size, total;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == size - 2 || size == 1) {
        /* Lets the others reach the collective. */
        usleep(size == 1 ? 0 : 300000);
        rank += end(argv[1]);
    }
    MPI_Allreduce(&rank, &total, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD); /* mark: collective */
    MPI_Finalize();
    return strcmp(argv[1], "status") ? 0 : 5;
}
