/* More messages than --verify keeps one by one with PINWATCH_VERIFY_MIB=1. */
#include "cases.h"
#include "saboteur.h"

#define MESSAGES 9000

static bool stream(int damaged)
{
    bool wrong = false;
    for (int number = 0; number < MESSAGES; number++) {
        if (rank == 0) {
            damage_next_message(faulty && number == damaged);
            send_pattern(8, number, 0);
        } else {
            wrong |= arrives_wrong(8, number, 0);
        }
    }
    return wrong;
}

static bool early(void)
{
    return stream(5);
}

static bool late(void)
{
    return stream(MESSAGES - 5);
}

/* With its request freed, a receive ends unseen, so the sums cannot be compared. */
static bool uncounted(void)
{
    static int value;
    MPI_Request request;
    if (rank == 0)
        return MPI_Send(&value, 1, MPI_INT, 1, 1, WORLD);
    MPI_Irecv(&value, 1, MPI_INT, 0, 1, WORLD, &request);
    return MPI_Request_free(&request);
}

MAIN(CASE(uncounted), CASE(early), CASE(late))
