/* What the MPI and CUDA programs of harness/accesses.py share: a case, and its buffer. */
#ifndef GENERATED_H
#define GENERATED_H

#include <cuda_runtime.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* MARGIN is two of the largest pages: one to align a buffer, and one for its neighbours. */
enum { LARGEST = 4 << 20, MARGIN = 128 << 10, ROOM = LARGEST + 2 * MARGIN };
/* Two patterns that differ in every byte, and a byte that is in neither. */
enum { OLD = 0, NEW = 7, STORED = 0xee };
enum memory { STACK, HEAP, STATIC, PINNED, REGISTERED };

struct access_case {
    const char *name;
    void (*start)(unsigned char *buffer);
    int (*touch)(volatile unsigned char *byte);
    bool is_incoming, is_store;
    enum memory memory;
    /* The buffer starts `offset` bytes into a page. Its blocks lie `stride` bytes apart. */
    int offset, blocks, block, stride;
    int touched;
};

static const struct access_case *now;
static unsigned char pattern[LARGEST + NEW];

static inline void require(bool condition, const char *what)
{
    if (!condition) {
        fprintf(stderr, "could not %s\n", what);
        exit(2);
    }
}

static inline void make_pattern(void)
{
    for (size_t i = 0; i < sizeof pattern; i++)
        pattern[i] = 1 + i % 199;
}

static inline int extent(void)
{
    return (now->blocks - 1) * now->stride + now->block;
}

/* Whether the blocks hold the one pattern, and the gaps the other. */
static inline bool holds(const unsigned char *buffer, int blocks, int gaps)
{
    for (int at = 0; at < extent(); at += now->stride) {
        int end = at + now->block, gap = end < extent() ? now->stride - now->block : 0;
        if (memcmp(buffer + at, pattern + blocks + at, now->block) ||
            memcmp(buffer + end, pattern + gaps + end, gap))
            return false;
    }
    return true;
}

/* The bytes on either side, and in a gap, are the program's own all along. */
static inline void use_neighbours(volatile unsigned char *buffer)
{
    buffer[-1] += 1;
    buffer[extent()] += 1;
    if (now->blocks > 1)
        buffer[now->block] = buffer[now->block];
}

/* Touches the buffer before `finish` or after it. Returns whether the outcome was wrong. */
static inline bool exercise(unsigned char *buffer, bool is_early, void (*finish)(void))
{
    unsigned char *byte = buffer + now->touched;
    int arrived = now->is_incoming ? NEW : OLD, seen = 0;
    memcpy(buffer, pattern + OLD, extent());
    buffer[-1] = buffer[extent()] = 0;
    now->start(buffer);
    use_neighbours(buffer);
    if (is_early)
        seen = now->touch(byte);
    finish();
    bool is_wrong = buffer[-1] != 1 || buffer[extent()] != 1;
    if (!(is_early && now->is_store))
        is_wrong |= !holds(buffer, arrived, OLD);
    if (!is_early)
        seen = now->touch(byte);
    return is_wrong || (now->is_store ? *byte != STORED : seen != pattern[arrived + now->touched]);
}

static inline unsigned char *placed_in(void *room)
{
    uintptr_t page = getpagesize();
    return (unsigned char *)(((uintptr_t)room + page) / page * page + now->offset);
}

/* Gives `use` a buffer in the case's kind of memory. */
static inline bool with_buffer(bool (*use)(unsigned char *buffer))
{
    static unsigned char static_room[ROOM];
    static void *pinned_room;
    size_t length = extent() + 3 * getpagesize();
    if (now->memory == STACK)
        return use(placed_in(__builtin_alloca(length)));
    if (now->memory == STATIC)
        return use(placed_in(static_room));
    if (now->memory == PINNED) {
        require(pinned_room || !cudaHostAlloc(&pinned_room, ROOM, 0), "allocate pinned memory");
        return use(placed_in(pinned_room));
    }
    void *room = malloc(length);
    bool is_registered = now->memory == REGISTERED;
    require(!is_registered || !cudaHostRegister(room, length, 0), "register memory");
    bool is_wrong = use(placed_in(room));
    require(!is_registered || !cudaHostUnregister(room), "unregister memory");
    free(room);
    return is_wrong;
}

#define MAIN(cases)                                                                                \
    int main(int argc, char **argv)                                                                \
    {                                                                                              \
        require(argc == 2, "tell `faulty` from `corrected`");                                      \
        faulty = !strcmp(argv[1], "faulty");                                                       \
        make_pattern();                                                                            \
        run_cases(cases, sizeof cases / sizeof *cases);                                            \
    }

#endif
