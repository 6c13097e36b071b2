/* One rank goes past a limit of --watch-access while receives are pending. */
#include "pending.h"

#define SELF 0, 0, MPI_COMM_SELF

/* More than the hooks copy without their heap. */
enum { RECEIVES = 20 };

static bool receive_around(void (*meanwhile)(void))
{
    char *buffers[RECEIVES], *message = new_pages(NEW);
    MPI_Request requests[RECEIVES];
    bool is_wrong = false;
    for (int i = 0; i < RECEIVES; i++)
        MPI_Irecv(buffers[i] = new_pages(OLD), PAGES, MPI_BYTE, SELF, &requests[i]);
    meanwhile();
    for (int i = 0; i < RECEIVES; i++)
        MPI_Send(message, PAGES, MPI_BYTE, SELF);
    wait_for_all(RECEIVES, requests);
    for (int i = 0; i < RECEIVES; i++)
        is_wrong |= differs(buffers[i], PAGES, NEW);
    return is_wrong;
}

static void nothing(void)
{
}

static bool many_pages(void)
{
    return receive_around(nothing);
}

/* With little address space, this uses up the tracker's memory. */
static void make_many_requests(void)
{
    static char cells[60000];
    MPI_Request request;
    for (int i = 0; i < COUNT(cells); i++)
        MPI_Send_init(&cells[i], 1, MPI_BYTE, SELF, &request);
}

static bool many_requests(void)
{
    return receive_around(make_many_requests);
}

/* Faulty, but it works untraced. The word lies in no whole page and under no watchpoint. */
static bool spin(void)
{
    static volatile int words[16], sent[16] = {[9] = 1};
    MPI_Request request;
    int has_message;
    MPI_Irecv((void *)words, 16, MPI_INT, SELF, &request);
    MPI_Send((void *)sent, 16, MPI_INT, SELF);
    while (!words[9])
        MPI_Iprobe(0, 1, MPI_COMM_SELF, &has_message, NO_STATUS);
    return MPI_Wait(&request, NO_STATUS);
}

MAIN(CASE(many_pages), CASE(many_requests), CASE(spin))
