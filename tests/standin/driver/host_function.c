/* Host functions. */
#include "work.h"
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

static pthread_t start_thread(void *(*function)(void *), void *argument)
{
    pthread_t thread;
    if (pthread_create(&thread, NULL, function, argument))
        abort();
    return thread;
}

static void *call_host_function(void *argument)
{
    const struct work *work = argument;
    work->function(work->data);
    return NULL;
}

/* Never in the thread that waits. The driver is locked meanwhile. */
static void run_host_function(const struct work *work)
{
    pthread_join(start_thread(call_host_function, (void *)work), NULL);
}

static void *finish_after_pause(void *work)
{
    usleep(200000);
    CUresult entered = enter_driver(ANY_CONTEXT);
    finish_work((ticket)work);
    leave_driver(&entered);
    return NULL;
}

/* A program may wait for a host function by its own means, and make no call that would run it. */
void finish_unprompted(ticket work)
{
    pthread_detach(start_thread(finish_after_pause, (void *)work));
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void *data)
{
    ENTER(LIVE_CONTEXT);
    if (!function)
        return CUDA_ERROR_INVALID_VALUE;
    return issue(stream,
                 &(struct work){.run = run_host_function, .function = function, .data = data},
                 LATER);
}
