/* A seeded random job for two ranks, whose received data tells whether a transfer was corrupt.
 *
 *   random_job SEED safe|risky
 *
 * Both ranks make the same choices. A safe job never transfers a buffer again once its pages have
 * gone past libc. Each rank prints `corrupt N`.
 */
#define _GNU_SOURCE
#include "pages.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PAGE = 4096, HUGE_PAGE = 2 * MIB, MOST_BUFFERS = 400, STEPS = 40, BORDER = 2048 };
enum home { OWN_MAPPING, ARENA, HEAP, STATIC, HUGE_PAGES, HOMES };
enum content { FRESH, ZERO_BORDERS, UNCHANGED, CONTENTS };
enum call { BLOCKING, NONBLOCKING, BROADCAST, REDUCTION, PUT, GET };
enum way { UNMAP, OVERLAY, DISCARD, WAYS };
enum path { LIBC, SYSCALL_FUNCTION, INSTRUCTION };

struct buffer {
    uint32_t *words, version;
    size_t bytes;
    enum home home;
    enum content content;
    bool is_retired;
};

struct release {
    char *start;
    size_t bytes;
    enum way way;
    enum path path;
};

static _Alignas(PAGE) char static_memory[2 * MIB];
static struct buffer buffers[MOST_BUFFERS];
static uint64_t state;
static int rank, corrupt;

static unsigned below(unsigned limit)
{
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (state >> 33) % limit;
}

static uint32_t word_of(const struct buffer *buffer, size_t index)
{
    bool is_border = index < BORDER || index + BORDER >= buffer->bytes / 4;
    bool is_zero = buffer->content == ZERO_BORDERS && is_border && buffer->bytes > 16 * BORDER;
    return is_zero ? 0 : buffer->version * 2654435761u + index;
}

static void exchange(struct buffer *buffer, enum call call, int source)
{
    int count = buffer->bytes / 4, peer = !rank;
    MPI_Request request;
    MPI_Win window;
    switch (call) {
    case BLOCKING:
        if (rank == source)
            MPI_Send(buffer->words, count, MPI_UNSIGNED, peer, 0, MPI_COMM_WORLD);
        else
            MPI_Recv(buffer->words, count, MPI_UNSIGNED, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        break;
    case NONBLOCKING:
        if (rank == source)
            MPI_Isend(buffer->words, count, MPI_UNSIGNED, peer, 0, MPI_COMM_WORLD, &request);
        else
            MPI_Irecv(buffer->words, count, MPI_UNSIGNED, peer, 0, MPI_COMM_WORLD, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        break;
    case BROADCAST:
        MPI_Bcast(buffer->words, count, MPI_UNSIGNED, source, MPI_COMM_WORLD);
        break;
    case REDUCTION:
        MPI_Allreduce(MPI_IN_PLACE, buffer->words, count, MPI_UNSIGNED, MPI_BOR, MPI_COMM_WORLD);
        break;
    case PUT:
    case GET:;
        bool is_origin = (rank == source) == (call == PUT);
        MPI_Win_create(buffer->words, is_origin ? 0 : buffer->bytes, 4, MPI_INFO_NULL,
                       MPI_COMM_WORLD, &window);
        MPI_Win_fence(0, window);
        if (is_origin && call == PUT)
            MPI_Put(buffer->words, count, MPI_UNSIGNED, peer, 0, count, MPI_UNSIGNED, window);
        else if (is_origin)
            MPI_Get(buffer->words, count, MPI_UNSIGNED, peer, 0, count, MPI_UNSIGNED, window);
        MPI_Win_fence(0, window);
        MPI_Win_free(&window);
    }
}

static void transfer(struct buffer *buffer, enum call call)
{
    int source = below(2);
    bool is_right = true;
    buffer->version += buffer->content != UNCHANGED;
    for (size_t i = 0; i < buffer->bytes / 4; i++)
        buffer->words[i] = rank == source ? word_of(buffer, i) : 0;
    exchange(buffer, call, source);
    for (size_t i = 0; i < buffer->bytes / 4; i++)
        is_right &= buffer->words[i] == word_of(buffer, i);
    corrupt += !is_right;
}

/* Windows are slow to make under emulation. */
static enum call any_call(void)
{
    return below(10) ? below(PUT) : PUT + below(2);
}

static long call_by(enum path path, long number, char *start, long b, long c, long d)
{
    if (path == INSTRUCTION)
        return raw_syscall(number, start, b, c, d, -1);
    if (path == SYSCALL_FUNCTION)
        return syscall(number, start, b, c, d, -1L, 0L);
    return number == SYS_mmap     ? (long)mmap(start, b, c, d, -1, 0)
           : number == SYS_munmap ? munmap(start, b)
                                  : madvise(start, b, c);
}

static void *make_release(void *argument)
{
    const struct release *it = argument;
    int fixed = it->way == OVERLAY ? MAP_FIXED : MAP_FIXED_NOREPLACE;
    if (it->way == DISCARD)
        NEED(call_by(it->path, SYS_madvise, it->start, it->bytes, MADV_DONTNEED, 0) == 0);
    if (it->way == UNMAP)
        NEED(call_by(it->path, SYS_munmap, it->start, it->bytes, 0, 0) == 0);
    if (it->way != DISCARD)
        NEED(call_by(it->path, SYS_mmap, it->start, it->bytes, READ_WRITE, ANONYMOUS | fixed) ==
             (long)it->start);
    return NULL;
}

/* Takes all of the buffer's whole pages, or some at its start, in its middle or at its end. */
static void release(struct buffer *buffer, enum path path)
{
    size_t unit = buffer->home == HUGE_PAGES ? HUGE_PAGE : PAGE;
    uintptr_t first = ((uintptr_t)buffer->words + unit - 1) / unit;
    /* Heap blocks lie differently in the two ranks, which must draw the same numbers. */
    size_t pages = buffer->bytes / unit - (buffer->home == HEAP), skipped = below(pages);
    size_t taken = 1 + below(pages - skipped);
    if (below(2))
        skipped = 0, taken = pages;
    struct release it = {(char *)((first + skipped) * unit), taken * unit, below(WAYS), path};
    /* The heap lies among other mappings, one of which could fill the hole. */
    if (it.way == UNMAP && buffer->home == HEAP)
        it.way = OVERLAY;
    pthread_t thread;
    if (below(4))
        make_release(&it);
    else
        NEED(!pthread_create(&thread, NULL, make_release, &it) && !pthread_join(thread, NULL));
}

static void *huge_pages(char *address)
{
    if (below(2) && mmap(address, HUGE_PAGE, READ_WRITE, ANONYMOUS | MAP_HUGETLB, -1, 0) == address)
        return address;
    madvise(map_at(address, HUGE_PAGE), HUGE_PAGE, MADV_HUGEPAGE);
    return address;
}

/* Every tenth buffer is large enough for any stack to move it in place. */
static void make_buffers(int count, struct buffer *arena)
{
    size_t static_used = 0, huge_count = 0;
    for (int i = 0; i < count; i++) {
        struct buffer *it = &buffers[i];
        it->bytes = (i % 10 ? 2 + below(8) : 36 + below(40)) * PAGE;
        it->home = below(HOMES), it->content = below(CONTENTS), it->version = i << 16;
        if (it->home == ARENA && arena->bytes + it->bytes <= 2 * MIB) {
            it->words = arena->words + arena->bytes / 4, arena->bytes += it->bytes;
        } else if (it->home == STATIC && static_used + it->bytes <= sizeof static_memory) {
            it->words = (uint32_t *)(static_memory + static_used), static_used += it->bytes;
        } else if (it->home == HUGE_PAGES && i % 10 == 0 && huge_count++ == 0) {
            it->words = huge_pages(address_for_case(1)), it->bytes = HUGE_PAGE;
        } else if (it->home == HEAP) {
            NEED((it->words = malloc(it->bytes)));
        } else {
            it->words = map_at(address_for_case(2 + i), it->bytes), it->home = OWN_MAPPING;
        }
    }
}

static void fork_a_child(void)
{
    pid_t child = fork();
    if (child == 0)
        _exit(0);
    NEED(waitpid(child, NULL, 0) == child);
}

/* libfabric can crash in MPI_Finalize, probably on a message of its own that is still queued. */
static void drain_the_network(void)
{
    int found;
    for (double end = MPI_Wtime() + 0.3; MPI_Wtime() < end; usleep(1000))
        MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    NEED(argc == 3);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    state = strtoul(argv[1], NULL, 10) * 0x9e3779b97f4a7c15u;
    bool is_safe = !strcmp(argv[2], "safe");
    int count = below(4) ? 10 + below(90) : 100 + below(MOST_BUFFERS - 100);
    /* With few of them, one that is found cannot hide one that is missed. */
    int raw_releases = is_safe ? STEPS : below(3) ? 1 : 3;

    struct buffer arena = {.words = map_at(address_for_case(0), 2 * MIB)};
    make_buffers(count, &arena);
    if (arena.bytes && below(2))
        transfer(&arena, BLOCKING);
    for (int i = 0; i < count; i++)
        transfer(&buffers[i], below(REDUCTION));

    for (int step = 0; step < STEPS; step++) {
        struct buffer *it = &buffers[below(3) ? below((count + 9) / 10) * 10 : below(count)];
        unsigned choice = below(10);
        if (it->is_retired)
            continue;
        if (choice < 2 && raw_releases-- > 0) {
            release(it, below(4) ? INSTRUCTION : SYSCALL_FUNCTION);
            it->is_retired = is_safe;
        } else if (choice < 5 && it->home == HEAP) {
            free(it->words);
            NEED((it->words = malloc(it->bytes)));
        } else if (choice < 5) {
            release(it, LIBC);
        } else if (choice == 5 && !below(3)) {
            fork_a_child();
        }
        if (!it->is_retired)
            transfer(it, any_call());
    }
    printf("corrupt %d\n", corrupt);
    drain_the_network();
    MPI_Finalize();
    return 0;
}
