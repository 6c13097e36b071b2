/* Something is made at each step of a run and never released. See cases.h. */
#define _GNU_SOURCE
#include "cases.h"
#include <malloc.h>

enum { STEPS = 256, BLOCK = 128 << 10, REGISTERED = 16 << 10, POOL = 16, FRAME = 32 << 20 };

/* The heap has the driver's objects and the registered buffers; pinned blocks count as shared. */
static long host_memory_held(void)
{
    char line[256];
    long shared_kib = -1;
    FILE *status = fopen("/proc/self/status", "r");
    while (status && fgets(line, sizeof line, status))
        sscanf(line, "RssShmem: %ld", &shared_kib);
    require(shared_kib >= 0 && !fclose(status), "read RssShmem");
    struct mallinfo2 heap = mallinfo2();
    return shared_kib * 1024 + heap.uordblks + heap.hblkhd;
}

/* Does the second half of the run still take memory, at least the smallest heap block a step? */
static int run_steps(void (*step)(bool release), bool release)
{
    long halfway = host_memory_held();
    for (int i = 0; i < STEPS; i++) {
        if (i == STEPS / 2)
            halfway = host_memory_held();
        step(release);
    }
    return host_memory_held() - halfway >= STEPS / 2 * 24 ? LEAKED : OK;
}

static void write_output(void *buffer, size_t length)
{
    check(cudaMemcpy(buffer, device, length, DOWNLOAD));
    check(holds(buffer, length, OLD));
}

static void block_step(bool release)
{
    void *block;
    check(cudaHostAlloc(&block, BLOCK, 0)); /* mark: allocate */
    write_output(block, BLOCK);
    if (release)
        check(cudaFreeHost(block));
}

static void registration_step(bool release)
{
    void *buffer = malloc(REGISTERED);
    check(cudaHostRegister(buffer, REGISTERED, cudaHostRegisterDefault)); /* mark: register */
    write_output(buffer, REGISTERED);
    if (release) {
        check(cudaHostUnregister(buffer));
        free(buffer);
    }
}

static void event_step(bool release)
{
    cudaEvent_t event;
    check(cudaEventCreate(&event)); /* mark: event */
    check(cudaEventRecord(event, stream));
    check(cudaEventSynchronize(event));
    if (release)
        check(cudaEventDestroy(event));
}

static void stream_step(bool release)
{
    cudaStream_t own;
    check(cudaStreamCreate(&own)); /* mark: stream */
    check(cudaStreamSynchronize(own));
    if (release)
        check(cudaStreamDestroy(own));
}

/* Grows to POOL blocks, which it keeps to the end of the process. */
static void pool_step(bool unused)
{
    static void *pool[POOL];
    static int turn;
    (void)unused;
    void **block = &pool[turn++ % POOL];
    if (!*block)
        check(cudaHostAlloc(block, BLOCK, 0));
    write_output(*block, BLOCK);
}

static int blocks(void)
{
    return run_steps(block_step, false);
}

static int few_large_blocks(void)
{
    long before = host_memory_held();
    for (int i = 0; i < 10; i++) {
        void *frame;
        check(cudaHostAlloc(&frame, FRAME, 0)); /* mark: allocate-frame */
        write_output(frame, LARGE);
    }
    return host_memory_held() - before >= 10 * LARGE ? LEAKED : OK;
}

static int registrations(void)
{
    return run_steps(registration_step, false);
}

static int events(void)
{
    return run_steps(event_step, false);
}

static int streams(void)
{
    return run_steps(stream_step, false);
}

static int blocks_freed(void)
{
    return run_steps(block_step, true);
}

static int registrations_ended(void)
{
    return run_steps(registration_step, true);
}

static int events_destroyed(void)
{
    return run_steps(event_step, true);
}

static int streams_destroyed(void)
{
    return run_steps(stream_step, true);
}

static int pool_levels_off(void)
{
    return run_steps(pool_step, false);
}

static void *lifelong_block;

static void free_lifelong_block(void)
{
    /* The runtime may already be unloading, and then refuses. */
    cudaFreeHost(lifelong_block);
}

static int freed_at_exit(void)
{
    check(cudaHostAlloc(&lifelong_block, LARGE, 0));
    write_output(lifelong_block, LARGE);
    return atexit(free_lifelong_block);
}

CASES(
    /* Faulty. */
    {"blocks", blocks},
    {"few-large-blocks", few_large_blocks},
    {"registrations", registrations},
    {"events", events},
    {"streams", streams},
    /* Correct. */
    {"blocks-freed", blocks_freed},
    {"registrations-ended", registrations_ended},
    {"events-destroyed", events_destroyed},
    {"streams-destroyed", streams_destroyed},
    {"pool-levels-off", pool_levels_off},
    {"freed-at-exit", freed_at_exit},
)
