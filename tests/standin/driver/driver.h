/* What the files of the stand-in driver share. One lock guards all of its state. */
#ifndef STANDIN_DRIVER_H
#define STANDIN_DRIVER_H

#include <cuda.h>
#include <stdbool.h>

#define EXPORT __attribute__((visibility("default")))
#define MIB ((size_t)1 << 20)
#define UNIT (2 * MIB)

static inline size_t round_up(size_t length, size_t multiple)
{
    return (length + multiple - 1) / multiple * multiple;
}

/* context.c */

struct CUctx_st {
    bool alive;
    bool sync_memops;
    struct CUstream_st *legacy; /* see queue.c */
};

CUresult enter_driver(bool needs_context);
void leave_driver(CUresult *entered);
CUcontext current_context(void);

/* Holds the lock to the end of the scope, or returns the reason why the call cannot be made. */
#define ENTER(needs_context) \
    __attribute__((cleanup(leave_driver))) CUresult entered = enter_driver(needs_context); \
    if (entered != CUDA_SUCCESS) \
    return entered
enum { ANY_CONTEXT = false, LIVE_CONTEXT = true };

/* blocks.c */

enum kind {
    HOST,
    DEVICE,
    MANAGED,
    REGISTERED,
    HOST_MAPPING,
    DEVICE_MAPPING,
    HOST_POOLED,
    DEVICE_POOLED,
    IMPORTED
};
enum { NO_PIN = -1 };

struct block {
    struct block *next;
    char *start;
    size_t length;
    enum kind kind;
    CUcontext context; /* null if the block outlives contexts */
    char *storage;     /* where a copy finds the bytes, unless there is a pin */
    int pin;
    bool sync_memops;
    void *owner;           /* the span, pool, handle or import that the block comes from */
    unsigned long long id; /* never reused */
};

struct block *add_block(enum kind kind, char *start, size_t length, void *owner);
void remove_block(struct block *block);
struct block *block_overlapping(const void *start, size_t length);
struct block *block_starting_at(const void *start, enum kind kind);
struct block *block_of_context(CUcontext context);
bool on_device(const struct block *block);
bool syncs_memops(const struct block *block);
char *first_gap(char *start, size_t room, size_t length);

/* pages.c */

enum { ANONYMOUS = -1 };
char *reserve_addresses(size_t length);
int new_page_file(size_t length);
bool map_pages(char *start, size_t length, int file);
void drop_pages(char *start, size_t length);
char *map_storage(size_t length, int file, size_t offset);
char *alias_storage(char *start, size_t length);
int share_storage(char *storage, size_t length);
void unmap_storage(char *storage, size_t length);

/* pin.c */

void open_pins(void);
int pin_pages(void *start, size_t length);
void unpin_pages(int pin);
void read_pinned(int pin, void *to, const void *from, size_t length);
void write_pinned(int pin, void *to, const void *from, size_t length);

/* allocate.c, register.c, pool.c, ipc.c, queue.c */

bool reserve_arena(void);
void free_allocation(struct block *block);
void end_registration(struct block *block);
int file_of_allocation(const struct block *block, size_t *offset);
bool is_pooled(const struct block *block);
void shrink_pools(void);
void end_import(struct block *block);
void finish_all_work(void);

#endif
