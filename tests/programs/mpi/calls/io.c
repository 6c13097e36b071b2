/* Every way to write a file and to read it back. */
#include "expect.h"

static MPI_File file;
static int value;

/* Each rank's own pointer starts at its own block, and the shared one at the file's start. */
static void rewind_file(void)
{
    MPI_File_sync(file);
    MPI_Barrier(WORLD);
    MPI_File_sync(file);
    MPI_File_seek(file, rank * COUNT, MPI_SEEK_SET);
    MPI_File_seek_shared(file, 0, MPI_SEEK_SET);
}

#define BLOCKING(function, buffer, ...)                                                       \
    CALL(MPI_File_##function, __VA_ARGS__, buffer, COUNT, MPI_INT, MPI_STATUS_IGNORE)

#define NONBLOCKING(function, buffer, ...)                                                    \
    do {                                                                                      \
        MPI_Request request;                                                                  \
        CALL(MPI_File_i##function, __VA_ARGS__, buffer, COUNT, MPI_INT, &request);            \
        MPI_Wait(&request, MPI_STATUS_IGNORE);                                                \
    } while (0)

#define SPLIT(function, buffer, ...)                                                          \
    do {                                                                                      \
        CALL(MPI_File_##function##_begin, __VA_ARGS__, buffer, COUNT, MPI_INT);               \
        CALL_UNSIZED(MPI_File_##function##_end, file, buffer, MPI_STATUS_IGNORE);             \
    } while (0)

/* All ranks write the same new value, so the order of their blocks does not matter. */
#define WRITE_AND_READ(form, variant, ...)                                                    \
    do {                                                                                      \
        rewind_file();                                                                        \
        int *out = source(COUNT, ++value);                                                    \
        form(write##variant, out, __VA_ARGS__);                                               \
        announce_completion(out);                                                             \
        rewind_file();                                                                        \
        int *in = target(COUNT);                                                              \
        form(read##variant, in, __VA_ARGS__);                                                 \
        announce_completion(in);                                                              \
        NEED(all_equal(in, COUNT, value));                                                    \
    } while (0)

void make_calls(void)
{
    const int mode = MPI_MODE_CREATE | MPI_MODE_RDWR, offset = rank * COUNT;
    NEED(MPI_File_open(WORLD, "data", mode, MPI_INFO_NULL, &file) == MPI_SUCCESS);
    MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "native", MPI_INFO_NULL);
    if (nonblocking) {
        WRITE_AND_READ(NONBLOCKING, , file);
        WRITE_AND_READ(NONBLOCKING, _all, file);
        WRITE_AND_READ(NONBLOCKING, _shared, file);
        WRITE_AND_READ(NONBLOCKING, _at, file, offset);
        WRITE_AND_READ(NONBLOCKING, _at_all, file, offset);
        WRITE_AND_READ(SPLIT, _all, file);
        WRITE_AND_READ(SPLIT, _ordered, file);
        WRITE_AND_READ(SPLIT, _at_all, file, offset);
    } else {
        WRITE_AND_READ(BLOCKING, , file);
        WRITE_AND_READ(BLOCKING, _all, file);
        WRITE_AND_READ(BLOCKING, _shared, file);
        WRITE_AND_READ(BLOCKING, _ordered, file);
        WRITE_AND_READ(BLOCKING, _at, file, offset);
        WRITE_AND_READ(BLOCKING, _at_all, file, offset);
    }
    MPI_File_close(&file);
}
