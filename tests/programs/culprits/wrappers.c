/* Bugs behind a program's own wrappers. The arguments name the functions to run. */
#include <mpi.h>
#include <stdlib.h>
#include <string.h>

#define APART __attribute__((noinline))
#define TEN(call) call call call call call call call call call call

enum { BYTES = 512 };

static char inbox[2 * BYTES];

APART static void post(char *data, MPI_Request *request)
{
    MPI_Isend(data, BYTES, MPI_BYTE, 0, 0, MPI_COMM_SELF, request);
}

APART static void drop(char *data)
{
    free(data);
}

APART static void finish(MPI_Request *request)
{
    MPI_Recv(inbox, sizeof inbox, MPI_BYTE, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
    MPI_Wait(request, MPI_STATUS_IGNORE);
}

APART static void innocent(char *data)
{
    MPI_Request request;
    post(data, &request);
    finish(&request);
}

APART static void checkpoint(void)
{
    MPI_Request request;
    char *state = calloc(1, BYTES);
    post(state, &request);
    drop(state);
    finish(&request);
}

APART static void smooth(void)
{
    MPI_Request request;
    char *edge = calloc(1, BYTES);
    innocent(edge);
    post(edge, &request); /* mark: smooth post */
    drop(edge);           /* mark: smooth drop */
    finish(&request);
}

APART static void descend(int depth)
{
    if (depth > 0) {
        descend(depth - 1);
        descend(depth - 1);
    }
    checkpoint();
}

APART static void forget(void)
{
    static MPI_Request request;
    static char note[BYTES];
    MPI_Issend(note, BYTES, MPI_BYTE, 0, 0, MPI_COMM_SELF, &request);
    MPI_Recv(inbox, sizeof inbox, MPI_BYTE, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
}

APART static void from_many_lines(void (*helper)(void))
{
    helper();
    helper();
    helper();
    helper();
    helper();
    helper();
    TEN(helper();)
}

APART static void start(MPI_Request *request)
{
    MPI_Start(request);
    MPI_Recv(inbox, sizeof inbox, MPI_BYTE, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
    MPI_Wait(request, MPI_STATUS_IGNORE);
}

APART static void first_user(MPI_Request *request)
{
    start(request);
}

APART static void second_user(MPI_Request *request)
{
    start(request);
}

APART static void two_users(void)
{
    MPI_Request request;
    char *data = calloc(1, BYTES);
    MPI_Send_init(data, BYTES, MPI_BYTE, 0, 0, MPI_COMM_SELF, &request);
    drop(data);
    first_user(&request);
    second_user(&request);
    MPI_Request_free(&request);
}

APART static void two_sends(void)
{
    MPI_Request requests[2];
    char *both = calloc(2, BYTES);
    post(both, &requests[0]);
    post(both + BYTES, &requests[1]);
    drop(both);
    finish(&requests[0]);
    finish(&requests[1]);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    for (char **name = argv + 1; *name; name++) {
        if (!strcmp(*name, "checkpoint"))
            checkpoint();
        if (!strcmp(*name, "smooth"))
            smooth();
        if (!strcmp(*name, "descend"))
            descend(5);
        if (!strcmp(*name, "many_checkpoints"))
            from_many_lines(checkpoint);
        if (!strcmp(*name, "many_forgotten"))
            from_many_lines(forget);
        if (!strcmp(*name, "two_users"))
            two_users();
        if (!strcmp(*name, "two_sends"))
            two_sends();
    }
    MPI_Finalize();
    return 0;
}
