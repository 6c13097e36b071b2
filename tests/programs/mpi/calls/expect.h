/* Lets a program announce which bytes each of its MPI calls reads and writes.
 *
 * Note a call's buffers with reads() and writes(), or make them with source() and target(),
 * then make the call through CALL(). That prints one line per buffer to ./expected.RANK:
 *
 *   expect RANK CALL read|write 0xADDRESS LENGTH USES
 *
 * The range is the buffer's envelope, from its first byte to its last. A buffer that is both
 * read and written counts as written. Buffers are never reused, so every line is distinct.
 *
 * -DLARGE_COUNT turns each call into its `_c` form, and -DSESSIONS does without MPI_Init.
 */
#ifndef EXPECT_H
#define EXPECT_H

#include "../need.h"

#define RANKS 3
#define COUNT 4 /* ints in a typical message */
#define ROUNDS 3
#define ATTACHED_INTS 4096

/* For arguments that the standard says are ignored. */
#define GARBAGE_POINTER ((void *)0x5a5a5a00)
#define GARBAGE_COUNT 0x5a5a5a
#ifdef MPI_ABI
/* These libraries translate every handle, whether it counts or not. */
#define GARBAGE_TYPE MPI_DATATYPE_NULL
#else
#define GARBAGE_TYPE ((MPI_Datatype)0x5a5a5a00)
#endif

#ifdef LARGE_COUNT
typedef MPI_Count Count;
typedef MPI_Aint Displacement;
#define SIZED(function) function##_c
#else
typedef int Count;
typedef int Displacement;
#define SIZED(function) function
#endif

#define QUOTED(word) #word
#define EXPANDED_AND_QUOTED(word) QUOTED(word)
#define QUOTED_SIZED(function) EXPANDED_AND_QUOTED(SIZED(function))
#define ANNOUNCED(uses, function, ...)                                                        \
    (announce(QUOTED(function), uses), NEED(function(__VA_ARGS__) == MPI_SUCCESS))

#define CALL(function, ...) ANNOUNCED(1, SIZED(function), __VA_ARGS__)
/* For a function that has no large-count form. */
#define CALL_UNSIZED(function, ...) ANNOUNCED(1, function, __VA_ARGS__)
/* Makes a persistent request, which the program then starts ROUNDS times. */
#define CALL_FOR_ROUNDS(function, ...) ANNOUNCED(ROUNDS, SIZED(function), __VA_ARGS__)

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

#if OMPI_MAJOR_VERSION == 4
#include <mpi-ext.h>
#define CALL_INIT(name, ...) CALL(MPIX_##name##_init, __VA_ARGS__)
#else
#define CALL_INIT(name, ...) CALL(MPI_##name##_init, __VA_ARGS__)
#endif

/* As EITHER, or else through a persistent request. The names lack their "MPI_". */
#define COLLECTIVE(name, nonblocking_name, ...)                                               \
    do {                                                                                      \
        MPI_Request planned;                                                                  \
        if (persistent) {                                                                     \
            CALL_INIT(name, __VA_ARGS__, MPI_INFO_NULL, &planned);                            \
            MPI_Start(&planned);                                                              \
            MPI_Wait(&planned, MPI_STATUS_IGNORE);                                            \
            MPI_Request_free(&planned);                                                       \
        } else {                                                                              \
            EITHER(MPI_##name, MPI_##nonblocking_name, __VA_ARGS__);                          \
        }                                                                                     \
    } while (0)

#ifdef SESSIONS
extern MPI_Session session;
#endif
extern MPI_Comm WORLD;
extern int rank, next, previous; /* in the ring of all ranks */
extern int nonblocking, persistent;

/* Each program defines this. It runs once with `nonblocking` clear and once with it set, and
 * under -DPERSISTENT_COLLECTIVES a third time with `persistent` set. */
void make_calls(void);

/* A new buffer of ints that all hold `value`. */
int *filled(int count, int value);

int *reads(int *first, int count);
int *writes(int *first, int count);

/* A new buffer that the next call reads, or writes. */
int *source(int count, int value);
int *target(int count);

/* For buffered sends. */
void attach_buffer(void);
void detach_buffer(void);

void announce(const char *call, int uses);
/* Says that the use of a buffer is over by now, and leaves a transfer in the trace to mark when:
 *   over RANK 0xADDRESS 0xMARKER */
void announce_completion(const void *buffer);
int all_equal(const int *first, int count, int value);

#endif
