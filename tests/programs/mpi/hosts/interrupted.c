/* A signal handler makes a traced call, again and again, in the middle of a loop of small sends.
 * With reentrant_send.c.
 *
 *   mpirun -n 1 ./interrupted send|copy
 *
 * Prints how many sends the loop made and how many calls the handler made. Then it frees a buffer
 * in flight, to show that tracing has gone on.
 */
#define _GNU_SOURCE
#include "../need.h"

#include <cuda_runtime.h>
#include <signal.h>
#include <stdbool.h>
#include <time.h>
#include <unistd.h>

enum { SMALL = 64, INTERRUPTIONS = 30000, PAUSE_NANOSECONDS = 20000, LOOP = 0, HANDLER = 1 };

extern volatile long sum_by_tag[2];

static bool copies;
static char *pinned, *device;
static timer_t timer;
static volatile long handled, errors;

/* The loop makes no CUDA call, so the handler never enters the driver a second time. */
static void call_from_handler(void)
{
    if (copies) {
        errors += !!cudaMemcpyAsync(device, pinned, SMALL, cudaMemcpyHostToDevice, NULL);
        errors += handled % 4 == 0 && cudaStreamSynchronize(NULL);
    } else {
        errors += MPI_Send(pinned, SMALL, MPI_BYTE, 0, HANDLER, MPI_COMM_SELF);
    }
    handled++;
}

/* One signal at a time, so that the loop makes progress however slow the handler is. */
static void set_timer(void)
{
    const struct itimerspec once = {.it_value = {0, PAUSE_NANOSECONDS}};
    errors += timer_settime(timer, 0, &once, NULL) != 0;
}

static void on_signal(int number)
{
    (void)number;
    call_from_handler();
    if (handled < INTERRUPTIONS)
        set_timer();
}

static long send_while_interrupted(void)
{
    static char message[SMALL] = {1};
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGALRM};
    event._sigev_un._tid = gettid();
    NEED(signal(SIGALRM, on_signal) != SIG_ERR && !timer_create(CLOCK_MONOTONIC, &event, &timer));
    /* The first call may use the loader, which a handler must not. */
    call_from_handler();
    set_timer();
    long sends = 0;
    for (; handled < INTERRUPTIONS; sends++)
        NEED(MPI_Send(message, SMALL, MPI_BYTE, 0, LOOP, MPI_COMM_SELF) == 0); /* mark: loop */
    return sends;
}

static void free_in_flight(void)
{
    static char target[SMALL];
    MPI_Request request;
    char *buffer = calloc(1, SMALL);
    MPI_Isend(buffer, SMALL, MPI_BYTE, 0, 0, MPI_COMM_SELF, &request);
    MPI_Recv(target, SMALL, MPI_BYTE, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
    free(buffer); /* mark: free */
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    NEED(argc == 2);
    copies = !strcmp(argv[1], "copy");
    NEED(!cudaHostAlloc((void **)&pinned, SMALL, 0) && !cudaMalloc((void **)&device, SMALL));
    memset(pinned, 1, SMALL);

    long sends = send_while_interrupted();
    char copied = 0;
    NEED(!cudaDeviceSynchronize() && !cudaMemcpy(&copied, device, 1, cudaMemcpyDeviceToHost));
    NEED(errors == 0 && sum_by_tag[LOOP] == sends);
    NEED(copies ? copied == 1 : sum_by_tag[HANDLER] == handled);
    printf("%ld %ld\n", sends, handled);

    free_in_flight();
    MPI_Finalize();
    return 0;
}
