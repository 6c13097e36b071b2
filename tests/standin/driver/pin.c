/* Real pins: io_uring's registered buffers keep their pages whatever happens to the mapping.
 *
 * Bytes travel between those pages and ordinary memory through a pipe, which plays the DMA engine.
 * Unlike the real driver's pins, these count against an unprivileged user's `ulimit -l`.
 */
#include "driver.h"
#include <errno.h>
#include <fcntl.h>
#include <linux/io_uring.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

enum { SLOTS = 1024, CHUNK = 64 << 10 };

static int ring = -1, channel[2];
static struct io_uring_params layout;
static char *queues;
static struct io_uring_sqe *submission;
static bool slot_taken[SLOTS];

void open_pins(void)
{
    struct io_uring_rsrc_register table = {.nr = SLOTS, .flags = IORING_RSRC_REGISTER_SPARSE};
    ring = syscall(SYS_io_uring_setup, 1, &layout);
    if (ring < 0)
        return;
    size_t queue_bytes = layout.cq_off.cqes + layout.cq_entries * sizeof(struct io_uring_cqe);
    queues = map_storage(queue_bytes + sizeof(unsigned), ring, IORING_OFF_SQ_RING);
    submission = (void *)map_storage(sizeof *submission, ring, IORING_OFF_SQES);
    if (!queues || !submission || pipe2(channel, O_NONBLOCK | O_CLOEXEC) ||
        syscall(SYS_io_uring_register, ring, IORING_REGISTER_BUFFERS2, &table, sizeof table)) {
        close(ring);
        ring = -1;
    }
}

static bool fill_slot(int slot, void *start, size_t length)
{
    struct iovec buffer = {start, length};
    struct io_uring_rsrc_update2 update = {.offset = slot, .data = (uintptr_t)&buffer, .nr = 1};
    slot_taken[slot] = syscall(SYS_io_uring_register, ring, IORING_REGISTER_BUFFERS_UPDATE, &update,
                               sizeof update) == 1 &&
                       length > 0;
    return slot_taken[slot];
}

/* Linux 6.1 credits an ended pin to the user's limit up to a second late. */
static bool fill_slot_patiently(int slot, void *start, size_t length)
{
    static int tries = 100;
    for (int left = tries; !fill_slot(slot, start, length); left--) {
        if (errno != ENOMEM)
            return false;
        if (left == 0) {
            tries = 0; /* The limit really is too low, so later pins need not wait. */
            return false;
        }
        usleep(20000);
    }
    return true;
}

/* A correct program needs no pin, so where Linux refuses one the registration goes on without. */
int pin_pages(void *start, size_t length)
{
    int slot = 0;
    while (slot < SLOTS && slot_taken[slot])
        slot++;
    if (slot < SLOTS && fill_slot_patiently(slot, start, length))
        return slot;
    fprintf(stderr,
            "stand-in libcuda: io_uring cannot pin %zu bytes (disabled, or over `ulimit -l`); "
            "this registration will never go stale\n",
            length);
    return NO_PIN;
}

void unpin_pages(int pin)
{
    if (pin != NO_PIN)
        fill_slot(pin, NULL, 0);
}

static unsigned *queue_word(unsigned offset)
{
    return (unsigned *)(queues + offset);
}

/* Moves bytes between the pipe and the pages that `address` had when it was pinned. */
static long run_fixed(int opcode, int end, int pin, const void *address, size_t length)
{
    *submission = (struct io_uring_sqe){
        .opcode = opcode, .fd = end, .addr = (uintptr_t)address, .len = length, .buf_index = pin};
    __atomic_fetch_add(queue_word(layout.sq_off.tail), 1, __ATOMIC_RELEASE);
    unsigned head = *queue_word(layout.cq_off.head);
    while (__atomic_load_n(queue_word(layout.cq_off.tail), __ATOMIC_ACQUIRE) == head)
        syscall(SYS_io_uring_enter, ring, 1, 1, IORING_ENTER_GETEVENTS, NULL, 0);
    struct io_uring_cqe *completions = (void *)(queues + layout.cq_off.cqes);
    long result = completions[head % layout.cq_entries].res;
    __atomic_store_n(queue_word(layout.cq_off.head), head + 1, __ATOMIC_RELEASE);
    return result;
}

static size_t next_chunk(size_t remaining)
{
    return remaining < CHUNK ? remaining : CHUNK;
}

void read_pinned(int pin, void *to, const void *from, size_t length)
{
    for (size_t done = 0; done < length;) {
        long moved = run_fixed(IORING_OP_WRITE_FIXED, channel[1], pin, from + done,
                               next_chunk(length - done));
        if (moved <= 0 || read(channel[0], to + done, moved) != moved)
            abort();
        done += moved;
    }
}

void write_pinned(int pin, void *to, const void *from, size_t length)
{
    for (size_t done = 0; done < length;) {
        long moved = write(channel[1], from + done, next_chunk(length - done));
        if (moved <= 0 ||
            run_fixed(IORING_OP_READ_FIXED, channel[0], pin, to + done, moved) != moved)
            abort();
        done += moved;
    }
}
