/* Lets a program announce which bytes each of its MPI calls reads and writes.
 *
 * Note a call's buffers with reads() and writes(), or make them with source() and target(),
 * then make the call through CALL(). That prints one line per buffer to ./expected.RANK:
 *
 *   expect RANK CALL read|write 0xADDRESS LENGTH
 *
 * The range is the buffer's envelope, from its first byte to its last. A buffer that is both
 * read and written counts as written. Buffers are never reused, so every line is distinct.
 */
#ifndef EXPECT_H
#define EXPECT_H

#include "../need.h"

#define RANKS 3
#define COUNT 4 /* ints in a typical message */
#define WORLD MPI_COMM_WORLD

/* For arguments that the standard says are ignored. */
#define GARBAGE_POINTER ((void *)0x5a5a5a00)
#define GARBAGE_COUNT 0x5a5a5a
#define GARBAGE_TYPE ((MPI_Datatype)0x5a5a5a00)

#define CALL(function, ...) (announce(#function), NEED(function(__VA_ARGS__) == MPI_SUCCESS))

/* Makes the blocking call, or the nonblocking one and a wait, as `nonblocking` says. */
#define EITHER(blocking_function, nonblocking_function, ...)                                  \
    do {                                                                                      \
        MPI_Request either_request;                                                           \
        if (nonblocking) {                                                                    \
            CALL(nonblocking_function, __VA_ARGS__, &either_request);                         \
            MPI_Wait(&either_request, MPI_STATUS_IGNORE);                                     \
        } else {                                                                              \
            CALL(blocking_function, __VA_ARGS__);                                             \
        }                                                                                     \
    } while (0)

extern int rank, next, previous; /* in the ring of all ranks */
extern int nonblocking;

/* Each program defines this. It runs once with `nonblocking` clear and once with it set. */
void make_calls(void);

/* A new buffer of ints that all hold `value`. */
int *filled(int count, int value);

int *reads(int *first, int count);
int *writes(int *first, int count);

/* A new buffer that the next call reads, or writes. */
int *source(int count, int value);
int *target(int count);

void announce(const char *call);
int all_equal(const int *first, int count, int value);

#endif
