/* Calls that take or give memory without communicating. */
#include "expect.h"

#define BYTES (COUNT * sizeof(int))

/* Packs behind a header of one int, which is no part of what the calls touch. */
#define PACK_AND_UNPACK(Position, pack, unpack)                                               \
    do {                                                                                      \
        const Position size = BYTES + sizeof(int);                                            \
        Position position = sizeof(int);                                                      \
        int *packed = writes(filled(COUNT + 1, -1) + 1, COUNT) - 1, *out = source(COUNT, rank);\
        pack;                                                                                 \
        position = sizeof(int);                                                               \
        reads(packed + 1, COUNT);                                                             \
        int *in = target(COUNT);                                                              \
        unpack;                                                                               \
        NEED(all_equal(in, COUNT, rank));                                                     \
    } while (0)

#ifdef LARGE_COUNT
typedef MPI_Count ExternalPosition;
#else
typedef MPI_Aint ExternalPosition;
#endif

static void packing(void)
{
    PACK_AND_UNPACK(Count, CALL(MPI_Pack, out, COUNT, MPI_INT, packed, size, &position, WORLD),
                    CALL(MPI_Unpack, packed, size, &position, in, COUNT, MPI_INT, WORLD));
    PACK_AND_UNPACK(
        ExternalPosition,
        CALL(MPI_Pack_external, "external32", out, COUNT, MPI_INT, packed, size, &position),
        CALL(MPI_Unpack_external, "external32", packed, size, &position, in, COUNT, MPI_INT));
}

static void reduce(void)
{
    int *out = source(COUNT, 1), *sum = writes(filled(COUNT, rank), COUNT);
    CALL(MPI_Reduce_local, out, sum, COUNT, MPI_INT, MPI_SUM);
    NEED(all_equal(sum, COUNT, rank + 1));
}

static void library_memory(void)
{
    int *memory;
    CALL_UNSIZED(MPI_Alloc_mem, BYTES, MPI_INFO_NULL, &memory);
    printf("allocated %d MPI_Alloc_mem %p %zu\n", rank, (void *)memory, BYTES);
    CALL_UNSIZED(MPI_Free_mem, memory);
}

/* MPI 4.1 attaches buffers to communicators and sessions too, or lets the library find one. */
static void attached_buffers(void)
{
#ifdef MPI_BUFFER_AUTOMATIC
    void *detached;
    Count size;
    int *space = target(ATTACHED_INTS);
    CALL(MPI_Comm_attach_buffer, WORLD, space, ATTACHED_INTS * sizeof(int));
    CALL(MPI_Comm_detach_buffer, WORLD, &detached, &size);
    CALL(MPI_Buffer_attach, MPI_BUFFER_AUTOMATIC, ATTACHED_INTS);
    detach_buffer();
#ifdef SESSIONS
    space = target(ATTACHED_INTS);
    CALL(MPI_Session_attach_buffer, session, space, ATTACHED_INTS * sizeof(int));
    CALL(MPI_Session_detach_buffer, session, &detached, &size);
#endif
#endif
}

void make_calls(void)
{
    if (nonblocking)
        return;
    packing();
    reduce();
    library_memory();
    attached_buffers();
}
