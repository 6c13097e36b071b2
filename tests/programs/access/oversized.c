/* Receives that claim all the room up to the end of one array, though each message is short.
 * MPI forbids the overlap, but real programs do it and come to no harm. */
#include "pending.h"

static bool packed_tightly(void)
{
    enum { PARTS = 3, PART = PAGES / 4 + 8 };
    char *buffer = new_pages(OLD);
    MPI_Request requests[PARTS];
    bool is_wrong = false;
    for (int i = 0; i < PARTS; i++)
        MPI_Irecv(buffer + i * PART, PAGES - i * PART, MPI_BYTE, peer, i, WORLD, &requests[i]);
    for (int i = 0; i < PARTS; i++)
        send_pattern(PART, 10 + i, i);
    /* The widest ends last, and must not bring back what lay under the others. */
    for (int i = PARTS; i-- > 0;)
        MPI_Wait(&requests[i], NO_STATUS);
    for (int i = 0; i < PARTS; i++)
        is_wrong |= differs(buffer + i * PART, PART, 10 + i);
    return is_wrong;
}

MAIN(CASE(packed_tightly))
