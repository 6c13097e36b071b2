/* Correct lives of memory: pools, windows of each kind, children and teardown. */
#include "../need.h"
#include "cases.h"

#include <sys/wait.h>
#include <unistd.h>

static bool swap_through(char *buffer, int size, unsigned pattern)
{
    fill_pattern(buffer, size, pattern);
    MPI_Sendrecv_replace(buffer, size, MPI_BYTE, peer, 0, peer, 0, WORLD, NO_STATUS);
    return differs(buffer, size, pattern);
}

/* Its blocks are handed out again and again, and it is alive at exit. */
static bool pool(void)
{
    bool wrong = false;
    char *blocks = malloc(2 * LARGE);
    for (int step = 0; step < 6; step++)
        wrong |= swap_through(blocks + step % 2 * LARGE, LARGE, step);
    return wrong;
}

/* The heap keeps the pages, and hands the same block out again. */
static bool reused_block(void)
{
    bool wrong = false;
    for (int step = 0; step < 6; step++) {
        char *block = malloc(LARGE / 16);
        wrong |= swap_through(block, LARGE / 16, step);
        free(block);
    }
    return wrong;
}

static bool library_memory(void)
{
    bool wrong = false;
    for (int step = 0; step < 3; step++) {
        char *buffer;
        MPI_Alloc_mem(LARGE, MPI_INFO_NULL, &buffer);
        wrong |= swap_through(buffer, LARGE, step);
        MPI_Free_mem(buffer);
    }
    return wrong;
}

/* The blocks on both sides of a buffer in flight are freed. */
static bool neighbours(void)
{
    char *blocks[32];
    MPI_Request request;
    for (int i = 0; i < COUNT(blocks); i++)
        blocks[i] = filled(24, 0);
    MPI_Irecv(blocks[16], 24, MPI_BYTE, peer, 0, WORLD, &request);
    for (int i = 0; i < COUNT(blocks); i++)
        if (i != 16)
            recycle(blocks[i]);
    send_pattern(24, 1, 0);
    MPI_Wait(&request, NO_STATUS);
    return differs(blocks[16], 24, 1);
}

/* Each way to end the use of an origin buffer. The window's memory is an MPI buffer as well. */
static bool put_into(MPI_Win window, char *exposed, MPI_Aint target)
{
    enum { FLUSH_LOCAL, FLUSH_LOCAL_ALL, FLUSH, FLUSH_ALL, WAYS };
    char *origin;
    MPI_Win_lock_all(0, window);
    for (int way = 0; way <= WAYS; way++) {
        MPI_Put(origin = filled(SMALL, 1), SMALL, MPI_BYTE, peer, target, SMALL, MPI_BYTE, window);
        switch (way) {
        case FLUSH_LOCAL: MPI_Win_flush_local(peer, window); break;
        case FLUSH_LOCAL_ALL: MPI_Win_flush_local_all(window); break;
        case FLUSH: MPI_Win_flush(peer, window); break;
        case FLUSH_ALL: MPI_Win_flush_all(window); break;
        default: MPI_Win_unlock_all(window);
        }
        recycle(origin);
    }
    MPI_Barrier(WORLD);
    return differs(exposed, SMALL, 1) | swap_through(exposed, SMALL, 2);
}

static bool allocated_window(void)
{
    MPI_Win window;
    char *exposed;
    MPI_Win_allocate(LARGE, 1, MPI_INFO_NULL, WORLD, &exposed, &window);
    bool wrong = put_into(window, exposed, 0);
    return MPI_Win_free(&window) || wrong;
}

static bool shared_window(void)
{
    MPI_Win window;
    char *exposed;
    MPI_Win_allocate_shared(LARGE, 1, MPI_INFO_NULL, WORLD, &exposed, &window);
    bool wrong = put_into(window, exposed, 0);
    return MPI_Win_free(&window) || wrong;
}

static bool dynamic_window(void)
{
    MPI_Win window;
    MPI_Aint target;
    char *exposed = malloc(SMALL);
    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &window);
    MPI_Win_attach(window, exposed, SMALL);
    MPI_Get_address(exposed, &target);
    MPI_Sendrecv_replace(&target, 1, MPI_AINT, peer, 0, peer, 0, WORLD, NO_STATUS);
    bool wrong = put_into(window, exposed, target);
    MPI_Win_detach(window, exposed);
    recycle(exposed);
    return MPI_Win_free(&window) || wrong;
}

/* The child frees its copy of a buffer that the parent has in flight. */
static bool fork_and_exec(void)
{
    char *buffer = malloc(SMALL);
    MPI_Request request;
    int status;
    MPI_Irecv(buffer, SMALL, MPI_BYTE, peer, 0, WORLD, &request);
    pid_t child = fork();
    if (child == 0) {
        free(buffer);
        _exit(execlp("true", "true", NULL));
    }
    NEED(waitpid(child, &status, 0) == child && status == 0);
    send_pattern(SMALL, 1, 0);
    MPI_Wait(&request, NO_STATUS);
    return differs(buffer, SMALL, 1);
}

static char *attached;

static void free_attached(void)
{
    free(attached);
}

/* MPI_Finalize detaches the buffer, and an exit handler frees it. */
static bool teardown(void)
{
    MPI_Buffer_attach(attached = malloc(LARGE), LARGE);
    return atexit(free_attached);
}

MAIN(CASE(pool), CASE(reused_block), CASE(library_memory), CASE(neighbours), CASE(allocated_window),
     CASE(shared_window), CASE(dynamic_window), CASE(fork_and_exec), CASE(teardown))
