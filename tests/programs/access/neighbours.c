/* Correct programs that work right beside a pending buffer, or read one that is being sent. */
#define _GNU_SOURCE
#include "pending.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/wait.h>

static bool same_page(void)
{
    struct {
        volatile long before;
        char buffer[PAGES];
        volatile long after;
    } block = {0};
    MPI_Request request;
    MPI_Irecv(block.buffer, BYTES(PAGES), &request);
    for (int i = 0; i < 1000; i++)
        block.before++, block.after++;
    answer_and_wait(PAGES, &request);
    return differs(block.buffer, PAGES, NEW) || block.before != 1000 || block.after != 1000;
}

/* Every length at every place in a word, so that a watchpoint cannot simply be rounded. */
static bool same_word(void)
{
    _Alignas(8) volatile char bytes[24];
    bool is_wrong = false;
    for (int first = 0; first < 8; first++)
        for (int end = first + 1; end <= first + 9; end++) {
            MPI_Request request;
            MPI_Irecv((char *)bytes + first, end - first, MPI_BYTE, rank, 0, WORLD, &request);
            for (int i = 0; i < COUNT(bytes); i++)
                if (i < first || i >= end)
                    bytes[i] = i;
            MPI_Send("xxxxxxxxx", end - first, MPI_BYTE, rank, 0, WORLD);
            MPI_Wait(&request, NO_STATUS);
            for (int i = 0; i < COUNT(bytes); i++)
                is_wrong |= bytes[i] != (i < first || i >= end ? i : 'x');
        }
    return is_wrong;
}

/* A halo exchange of columns, while the rest of the grid is updated. */
static bool gaps(void)
{
    enum { ROWS = 300, COLUMNS = 37 };
    static volatile int grid[ROWS][COLUMNS];
    MPI_Datatype column;
    MPI_Request requests[2];
    MPI_Type_vector(ROWS, 1, COLUMNS, MPI_INT, &column);
    MPI_Type_commit(&column);
    for (int row = 0; row < ROWS; row++)
        grid[row][1] = row + rank;
    MPI_Irecv((int *)&grid[0][0], 1, column, peer, 0, WORLD, &requests[0]);
    MPI_Isend((int *)&grid[0][1], 1, column, peer, 0, WORLD, &requests[1]);
    MPI_Type_free(&column);
    for (int row = 0; row < ROWS; row++)
        for (int i = 2; i < COLUMNS; i++)
            grid[row][i] = grid[row][i - 1] + 1;
    wait_for_all(2, requests);
    bool is_wrong = false;
    for (int row = 0; row < ROWS; row++)
        for (int i = 0; i < COLUMNS; i++)
            is_wrong |= grid[row][i] != (i ? row + rank + i - 1 : row + peer);
    return is_wrong;
}

/* The kernel would answer a protected neighbour with EFAULT, and raise no signal. */
static bool system_calls(void)
{
    static struct {
        char before[24], buffer[PAGES], after[24];
        struct stat status;
    } block PAGE_ALIGNED = {.before = "beside the buffer"};
    int ends[2];
    MPI_Request request;
    NEED(pipe(ends) == 0);
    MPI_Irecv(block.buffer, BYTES(PAGES), &request);
    bool is_wrong = write(ends[1], block.before, 24) != 24 ||
                    read(ends[0], block.after, 24) != 24 ||
                    writev(ends[1], &(struct iovec){block.after, 24}, 1) != 24 ||
                    readv(ends[0], &(struct iovec){block.before, 24}, 1) != 24 ||
                    fstat(ends[0], &block.status) != 0;
    answer_and_wait(PAGES, &request);
    return is_wrong || strcmp(block.after, "beside the buffer") ||
           differs(block.buffer, PAGES, NEW);
}

/* libc reads strings by whole vectors, and so runs on into the buffer. */
static bool strings(void)
{
    struct {
        _Alignas(64) char before[8];
        uint64_t buffer;
        char after[8];
    } block = {"before", 0, "after"};
    char text[32];
    MPI_Request request;
    MPI_Irecv(&block.buffer, BYTES(8), &request);
    snprintf(text, sizeof text, "%s %s", block.before, block.after);
    bool is_wrong = strcmp(text, "before after") || strlen(block.before) != 6 ||
                    memcmp(block.before, "before", 6) || strcmp(block.after, "after") ||
                    strchr(block.before, 'x') || memchr(block.before, 'x', 8) ||
                    strrchr(block.after, 'x') || strcmp(strcpy(text, block.before), "before");
    printf("%s and %s\n", block.before, block.after);
    answer_and_wait(8, &request);
    return is_wrong || differs(&block.buffer, 8, NEW);
}

static bool reads_of_a_send(void)
{
    static char copy[PAGES];
    char *buffer = new_pages(NEW);
    int file = memfd_create("sent", 0);
    bool is_wrong = false;
    for (int size = 8; size <= PAGES; size *= 128) {
        MPI_Request requests[2];
        if (rank == 1) {
            for (int tag = 2; tag >= 0; tag--)
                is_wrong |= arrives_wrong(size, NEW, tag);
            continue;
        }
        MPI_Isend(buffer, size, MPI_BYTE, peer, 0, WORLD, &requests[0]);
        MPI_Isend(buffer, size, MPI_BYTE, peer, 1, WORLD, &requests[1]);
        is_wrong |= differs(buffer, size, NEW) || differs(memcpy(copy, buffer, size), size, NEW);
        is_wrong |= write(file, buffer, size) != size;
        is_wrong |= writev(file, &(struct iovec){buffer, size}, 1) != size;
        MPI_Send(buffer, size, MPI_BYTE, peer, 2, WORLD);
        wait_for_all(2, requests);
    }
    recycle(buffer);
    return is_wrong;
}

/* The pages must be read-only afterwards as well. */
static bool constant_send(void)
{
    static const char constant[PAGES] PAGE_ALIGNED = "constant";
    static char received[PAGES];
    int ends[2];
    MPI_Request request;
    MPI_Isend(constant, BYTES(PAGES), &request);
    MPI_Recv(received, BYTES(PAGES), NO_STATUS);
    MPI_Wait(&request, NO_STATUS);
    NEED(pipe(ends) == 0 && write(ends[1], "x", 1) == 1);
    return memcmp(received, constant, PAGES) || read(ends[0], (char *)constant, 1) != -1;
}

static bool children(void)
{
    char *buffer = new_pages(OLD);
    uint64_t word = 0;
    int status = -1;
    MPI_Request requests[2];
    MPI_Irecv(buffer, BYTES(PAGES), &requests[0]);
    MPI_Irecv(&word, BYTES(8), &requests[1]);
    pid_t child = fork();
    /* The child's memory is its own, and nothing is pending there. */
    if (child == 0) {
        memset(buffer, 7, PAGES);
        *(volatile uint64_t *)&word = 7;
        _exit(buffer[PAGES / 2]);
    }
    NEED(waitpid(child, &status, 0) == child);
    bool is_wrong = !WIFEXITED(status) || WEXITSTATUS(status) != 7;
    is_wrong |= WEXITSTATUS(system("exit 3")) != 3;
    answer_and_wait(PAGES, &requests[0]);
    answer_and_wait(8, &requests[1]);
    return is_wrong || differs(buffer, PAGES, NEW) || differs(&word, 8, NEW);
}

MAIN(CASE(same_page), CASE(same_word), CASE(gaps), CASE(system_calls), CASE(strings),
     CASE(reads_of_a_send), CASE(constant_send), CASE(children))
