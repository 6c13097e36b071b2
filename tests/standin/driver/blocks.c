/* The address ranges that the driver knows. Any other address is pageable host memory. */
#include "driver.h"
#include <stdlib.h>

static struct block *blocks;

struct block *add_block(enum kind kind, char *start, size_t length, void *owner)
{
    struct block *block = malloc(sizeof *block);
    if (!block)
        abort();
    bool dies_with_context = kind == HOST || kind == DEVICE || kind == REGISTERED;
    *block = (struct block){
        .next = blocks,
        .start = start,
        .length = length,
        .kind = kind,
        .context = dies_with_context ? current_context() : NULL,
        .storage = start,
        .pin = NO_PIN,
        .owner = owner,
    };
    return blocks = block;
}

/* The caller has finished the queued copies, which may point to `block`. */
void remove_block(struct block *block)
{
    struct block **link = &blocks;
    while (*link != block)
        link = &(*link)->next;
    *link = block->next;
    free(block);
}

struct block *block_overlapping(const void *start, size_t length)
{
    const char *first = start;
    struct block *block = blocks;
    while (block && (first >= block->start + block->length || first + length <= block->start))
        block = block->next;
    return block;
}

struct block *block_starting_at(const void *start, enum kind kind)
{
    struct block *block = block_overlapping(start, 1);
    return block && block->start == start && block->kind == kind ? block : NULL;
}

struct block *block_of_context(CUcontext context)
{
    struct block *block = blocks;
    while (block && block->context != context)
        block = block->next;
    return block;
}

/* The lowest place for `length` bytes in the `room` bytes at `start`, or null. */
char *first_gap(char *start, size_t room, size_t length)
{
    enum { ALIGNMENT = 512 };
    for (size_t offset = 0; offset <= room && length <= room - offset;) {
        struct block *obstacle = block_overlapping(start + offset, length);
        if (!obstacle)
            return start + offset;
        offset = round_up(obstacle->start + obstacle->length - start, ALIGNMENT);
    }
    return NULL;
}
