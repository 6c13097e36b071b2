/* Goes through lifetimes of pinned memory until a timer kills it.
 *
 * Usage: churn MICROSECONDS. The file `returned` holds, as a 64-bit number, how many calls have
 * returned. Round N allocates N bytes, registers N pages modulo 16 plus one, frees, unregisters.
 */
#define _GNU_SOURCE
#include <cuda_runtime.h>
#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

enum { PAGE = 4096, PAGES = 16, ROUNDS = 10000 };

static _Alignas(PAGE) char pages[PAGES * PAGE];
static volatile uint64_t *returned;

static void require(bool condition, const char *what)
{
    if (!condition) {
        fprintf(stderr, "could not %s\n", what);
        exit(2);
    }
}

static void count(cudaError_t error)
{
    require(error == cudaSuccess, "call CUDA");
    ++*returned;
}

static void kill_after(long microseconds)
{
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
    struct itimerspec when = {.it_value = {microseconds / 1000000, microseconds % 1000000 * 1000}};
    timer_t timer;
    require(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0, "create a timer");
    require(timer_settime(timer, 0, &when, NULL) == 0, "start the timer");
}

int main(int argc, char **argv)
{
    require(argc == 2, "understand the arguments");
    int file = open("returned", O_RDWR | O_CREAT, 0600);
    require(file >= 0 && ftruncate(file, sizeof *returned) == 0, "create the counter");
    returned = mmap(NULL, sizeof *returned, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    require(returned != MAP_FAILED, "map the counter");

    kill_after(atol(argv[1]));
    for (size_t round = 1; round <= ROUNDS; round++) {
        void *block;
        count(cudaHostAlloc(&block, round, cudaHostAllocDefault));
        count(cudaHostRegister(pages, (round % PAGES + 1) * PAGE, cudaHostRegisterDefault));
        count(cudaFreeHost(block));
        count(cudaHostUnregister(pages));
    }
    pause();
}
