/* Correct programs that end their requests in every way, and use the buffers at once. */
#include "pending.h"

static bool short_message(void)
{
    char *buffer = new_pages(OLD), *untouched = new_pages(OLD);
    MPI_Request request;
    MPI_Status status;
    int count;
    MPI_Irecv(buffer, BYTES(PAGES), &request);
    send_pattern(SMALL, NEW, 0);
    MPI_Wait(&request, &status);
    MPI_Get_count(&status, MPI_BYTE, &count);
    return count != SMALL || differs(buffer, SMALL, NEW) ||
           memcmp(buffer + SMALL, untouched + SMALL, PAGES - SMALL);
}

static bool cancelled(void)
{
    bool is_wrong = false;
    char *buffer = new_pages(OLD);
    for (int size = 8; size <= PAGES; size *= 128) {
        MPI_Request request;
        MPI_Status status;
        int was_cancelled;
        MPI_Irecv(buffer, size, MPI_BYTE, peer, 99, WORLD, &request);
        MPI_Cancel(&request);
        MPI_Wait(&request, &status);
        MPI_Test_cancelled(&status, &was_cancelled);
        is_wrong |= !was_cancelled || differs(buffer, PAGES, OLD);
    }
    recycle(buffer);
    return is_wrong;
}

static bool no_peer(void)
{
    char *buffer = new_pages(OLD);
    MPI_Request requests[2];
    MPI_Irecv(buffer, PAGES, MPI_BYTE, MPI_PROC_NULL, 0, WORLD, &requests[0]);
    MPI_Irecv(buffer, BYTES(0), &requests[1]);
    bool is_wrong = differs(buffer, PAGES, OLD);
    MPI_Send(NULL, BYTES(0));
    wait_for_all(2, requests);
    return is_wrong || differs(buffer, PAGES, OLD);
}

static long resident_bytes(void)
{
    long pages;
    FILE *file = fopen("/proc/self/statm", "r");
    NEED(file && fscanf(file, "%*d %ld", &pages) == 1);
    fclose(file);
    return pages * getpagesize();
}

/* The peer's answer shows that the sends have ended. Their private copies must not pile up. */
static bool freed_sends(void)
{
    enum { ROUNDS = 50, SENDS = 40, SIZE = 64 << 10 };
    char *buffer = new_pages(OLD);
    long resident = resident_bytes();
    bool is_wrong = false;
    for (int round = 0; round < ROUNDS; round++) {
        fill_pattern(buffer, SIZE, round);
        for (int i = 0; i < SENDS; i++) {
            MPI_Request request;
            if (rank == 0) {
                MPI_Isend(buffer, BYTES(SIZE), &request);
                MPI_Request_free(&request);
            } else {
                is_wrong |= arrives_wrong(SIZE, round, 0);
            }
        }
        if (rank == 0)
            MPI_Recv(NULL, BYTES(0), NO_STATUS);
        else
            MPI_Send(NULL, BYTES(0));
    }
    return is_wrong || resident_bytes() - resident > ROUNDS * SENDS * SIZE / 2;
}

/* The peer says when its synchronous send has ended, and with it the freed receive. */
static bool freed_receive(void)
{
    static uint64_t word;
    MPI_Request request;
    MPI_Irecv(&word, BYTES(8), &request);
    MPI_Request_free(&request);
    MPI_Barrier(WORLD);
    MPI_Ssend(&(uint64_t){pattern_word(NEW, 0)}, BYTES(8));
    MPI_Sendrecv(NULL, 0, MPI_BYTE, peer, 0, NULL, BYTES(0), NO_STATUS);
    return differs(&word, 8, NEW);
}

/* The buffer is the program's again, though the request lives on. */
static bool get_status(void)
{
    char *buffer = new_pages(OLD);
    MPI_Request request;
    MPI_Irecv(buffer, BYTES(PAGES), &request);
    send_pattern(PAGES, NEW, 0);
    for (int is_done = 0; !is_done;)
        MPI_Request_get_status(request, &is_done, NO_STATUS);
    bool is_wrong = differs(buffer, PAGES, NEW);
    fill_pattern(buffer, PAGES, OLD);
    MPI_Wait(&request, NO_STATUS);
    return is_wrong || differs(buffer, PAGES, OLD);
}

enum { PARTS = 6, PART = PAGES / 8 + 8 };

/* Uses each part as soon as `complete` names it, while its neighbours are pending. */
static bool in_parts(int (*complete)(MPI_Request *requests, int *indices))
{
    char *buffer = new_pages(OLD);
    MPI_Request requests[PARTS];
    bool is_wrong = false;
    for (int i = 0; i < PARTS; i++)
        MPI_Irecv(buffer + i * PART, PART, MPI_BYTE, peer, i, WORLD, &requests[i]);
    for (int i = PARTS; i-- > 0;)
        send_pattern(PART, 10 + i, i);
    for (int left = PARTS, indices[PARTS]; left;)
        for (int count = complete(requests, indices); count--; left--) {
            is_wrong |= differs(buffer + indices[count] * PART, PART, 10 + indices[count]);
            memset(buffer + indices[count] * PART, 0, PART);
        }
    return is_wrong;
}

static int test_any(MPI_Request *requests, int *indices)
{
    int is_done;
    MPI_Testany(PARTS, requests, indices, &is_done, NO_STATUS);
    return is_done;
}

static int wait_some(MPI_Request *requests, int *indices)
{
    int count;
    MPI_Waitsome(PARTS, requests, &count, indices, (MPI_Status[PARTS]){0});
    return count;
}

static bool by_testany(void)
{
    return in_parts(test_any);
}

static bool by_waitsome(void)
{
    return in_parts(wait_some);
}

/* Each start must send what the buffer holds by then. */
static bool restarted(void)
{
    char *in = new_pages(OLD), *out = new_pages(OLD);
    MPI_Request requests[2];
    bool is_wrong = false;
    MPI_Recv_init(in, BYTES(PAGES), &requests[0]);
    MPI_Send_init(out, BYTES(PAGES), &requests[1]);
    for (int round = 10; round < 13; round++) {
        fill_pattern(out, PAGES, round);
        MPI_Startall(2, requests);
        wait_for_all(2, requests);
        is_wrong |= differs(in, PAGES, round);
    }
    /* A wait for an inactive request must deliver nothing again. */
    fill_pattern(in, PAGES, OLD);
    wait_for_all(2, requests);
    MPI_Request_free(&requests[0]);
    MPI_Request_free(&requests[1]);
    return is_wrong || differs(in, PAGES, OLD);
}

static bool matched_probe(void)
{
    char *in = new_pages(OLD), *out = new_pages(NEW);
    MPI_Request requests[2];
    MPI_Message message;
    MPI_Issend(out, BYTES(PAGES), &requests[0]);
    MPI_Mprobe(peer, 0, WORLD, &message, NO_STATUS);
    MPI_Imrecv(in, PAGES, MPI_BYTE, &message, &requests[1]);
    wait_for_all(2, requests);
    return differs(in, PAGES, NEW);
}

/* One datatype that spans the stack, the heap and static data. */
static bool from_bottom(void)
{
    static uint64_t in_data;
    uint64_t on_stack = 0, *on_heap = calloc(1, 8), sent[] = {5, 6, 7};
    MPI_Aint addresses[3];
    MPI_Datatype type;
    MPI_Request request;
    MPI_Get_address(&on_stack, &addresses[0]);
    MPI_Get_address(&in_data, &addresses[1]);
    MPI_Get_address(on_heap, &addresses[2]);
    MPI_Type_create_hindexed_block(3, 1, addresses, MPI_UINT64_T, &type);
    MPI_Type_commit(&type);
    MPI_Irecv(MPI_BOTTOM, 1, type, peer, 0, WORLD, &request);
    MPI_Send(sent, 3, MPI_UINT64_T, peer, 0, WORLD);
    MPI_Wait(&request, NO_STATUS);
    memset(sent, 0, sizeof sent);
    MPI_Isend(MPI_BOTTOM, 1, type, peer, 0, WORLD, &request);
    MPI_Recv(sent, 3, MPI_UINT64_T, peer, 0, WORLD, NO_STATUS);
    MPI_Wait(&request, NO_STATUS);
    MPI_Type_free(&type);
    return on_stack != 5 || in_data != 6 || *on_heap != 7 || sent[0] != 5 || sent[2] != 7;
}

static bool in_place(void)
{
    int sum = rank + 1, gathered[2] = {0}, swapped[2] = {10 * rank, 10 * rank + 1};
    MPI_Request requests[3];
    gathered[rank] = rank + 5;
    MPI_Iallreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, WORLD, &requests[0]);
    MPI_Iallgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, gathered, 1, MPI_INT, WORLD, &requests[1]);
    MPI_Ialltoall(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, swapped, 1, MPI_INT, WORLD, &requests[2]);
    wait_for_all(3, requests);
    return sum != 3 || gathered[0] != 5 || gathered[1] != 6 || swapped[0] != rank ||
           swapped[1] != 10 + rank;
}

/* Only the root's target counts, and only where the displacements point. */
static bool unused_arguments(void)
{
    static const int counts[] = {1, 1}, displacements[] = {4, 0};
    volatile int target[5] = {0};
    int own = rank + 1;
    MPI_Request request;
    MPI_Igatherv(&own, 1, MPI_INT, (int *)target, counts, displacements, MPI_INT, 0, WORLD,
                 &request);
    target[2] = 9;
    if (rank == 1)
        target[0] = 8;
    MPI_Wait(&request, NO_STATUS);
    return target[2] != 9 || target[0] != (rank ? 8 : 2) || target[4] != (rank ? 0 : 1);
}

static bool restarted_collective(void)
{
    bool is_wrong = false;
    int own = 0, sum = 0;
    MPI_Request request;
#if MPI_VERSION >= 4
    MPI_Allreduce_init(&own, &sum, 1, MPI_INT, MPI_SUM, WORLD, MPI_INFO_NULL, &request);
#endif
    for (int round = 1; round < 4; round++) {
        own = round + rank;
#if MPI_VERSION >= 4
        MPI_Start(&request);
#else
        MPI_Iallreduce(&own, &sum, 1, MPI_INT, MPI_SUM, WORLD, &request);
#endif
        MPI_Wait(&request, NO_STATUS);
        is_wrong |= sum != 2 * round + 1;
    }
    if (request != MPI_REQUEST_NULL)
        MPI_Request_free(&request);
    return is_wrong;
}

/* MPICH 4.0 writes the root's own part when the request is made. */
static bool persistent_gather(void)
{
    int own = 7, gathered = 0;
    MPI_Request request;
#if MPI_VERSION >= 4
    MPI_Gather_init(&own, 1, MPI_INT, &gathered, 1, MPI_INT, 0, MPI_COMM_SELF, MPI_INFO_NULL,
                    &request);
    MPI_Start(&request);
#else
    MPI_Igather(&own, 1, MPI_INT, &gathered, 1, MPI_INT, 0, MPI_COMM_SELF, &request);
#endif
    MPI_Wait(&request, NO_STATUS);
    if (request != MPI_REQUEST_NULL)
        MPI_Request_free(&request);
    return gathered != own;
}

static bool file(void)
{
    char *in = new_pages(OLD), *out = new_pages(NEW);
    MPI_File scratch;
    MPI_Request request;
    int mode = MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE;
    NEED(!MPI_File_open(MPI_COMM_SELF, rank ? "1.dat" : "0.dat", mode, MPI_INFO_NULL, &scratch));
    MPI_File_iwrite_at(scratch, 0, out, PAGES, MPI_BYTE, &request);
    MPI_Wait(&request, NO_STATUS);
    recycle(out);
    MPI_File_iread_at(scratch, 0, in, PAGES, MPI_BYTE, &request);
    MPI_Wait(&request, NO_STATUS);
    MPI_File_close(&scratch);
    return differs(in, PAGES, NEW);
}

/* Large enough for the peer to copy it straight out of this process. */
static bool large_messages(void)
{
    char *in = filled(4 * LARGE, OLD), *out = filled(4 * LARGE, NEW);
    MPI_Request requests[2];
    MPI_Irecv(in, BYTES(4 * LARGE), &requests[0]);
    MPI_Isend(out, BYTES(4 * LARGE), &requests[1]);
    wait_for_all(2, requests);
    bool is_wrong = differs(in, 4 * LARGE, NEW);
    recycle(in);
    recycle(out);
    return is_wrong;
}

/* Each buffer has a whole page, and a gap keeps it from joining the next. */
static bool thousands(void)
{
    enum { MANY = 5500 };
    static MPI_Request requests[MANY];
    size_t page = getpagesize();
    char *buffers = aligned_alloc(page, 2 * MANY * page);
    bool is_wrong = false;
    for (int i = 0; i < MANY; i++)
        MPI_Irecv(buffers + 2 * i * page, page, MPI_BYTE, rank, 0, WORLD, &requests[i]);
    for (int i = 0; i < MANY; i++)
        MPI_Send(&i, sizeof i, MPI_BYTE, rank, 0, WORLD);
    wait_for_all(MANY, requests);
    for (int i = 0; i < MANY; i++)
        is_wrong |= *(int *)(buffers + 2 * i * page) != i;
    free(buffers);
    return is_wrong;
}

MAIN(CASE(short_message), CASE(cancelled), CASE(no_peer), CASE(freed_sends), CASE(freed_receive),
     CASE(get_status), CASE(by_testany), CASE(by_waitsome), CASE(restarted), CASE(matched_probe),
     CASE(from_bottom), CASE(in_place), CASE(unused_arguments), CASE(restarted_collective),
     CASE(persistent_gather),
     CASE(file), CASE(large_messages), CASE(thousands))
