/* CUDA lists the GPUs in the reverse of their PCI order, since real orders differ too. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "mock.h"

enum { OUT_OF_MEMORY = 2, NO_DEVICE = 100, INVALID_HANDLE = 400, NOT_READY = 600 };
enum { UNSUPPORTED = 217, ALREADY_ENABLED = 704, NOT_ENABLED = 705, TOO_MANY_PEERS = 711 };
enum { UNHEARD_OF = 4242, HOST = MOST_GPUS, MOST_PEERS = 8, KEPT_BYTES = 1 << 20 };

/* A context, a stream or an event. */
typedef struct {
    int gpu;
    double seconds;
} Handle;

static Handle contexts[MOST_GPUS], *current;
static int enabled[MOST_GPUS][MOST_GPUS];
static double free_at[MOST_GPUS + 1][MOST_GPUS + 1], host_seconds;
static char *pinned, *pinned_end;

#define FAULT(code) if (is_faulty(__func__)) return code

static double later(double a, double b) { return a > b ? a : b; }

static int is_pinned(char *memory) { return pinned <= memory && memory < pinned_end; }

static int make(Handle **handle) {
    *handle = calloc(1, sizeof **handle);
    (*handle)->gpu = current->gpu;
    return 0;
}

/* A copy waits for its stream and for its link. Only the start of a large one is really moved. */
static int copy(void *to, const void *from, size_t bytes, Handle *stream, double *link,
                double seconds) {
    if (stream->gpu != current->gpu) return INVALID_HANDLE;
    memmove(to, from, bytes <= KEPT_BYTES ? bytes : 1);
    *link = stream->seconds = later(later(stream->seconds, host_seconds), *link) + seconds;
    is_copying[stream->gpu] = 1;
    return 0;
}

int cuInit(void) {
    FAULT(UNHEARD_OF);
    return gpu_count() ? 0 : NO_DEVICE;
}

int cuGetErrorName(int code, const char **name) {
    *name = code == OUT_OF_MEMORY ? "CUDA_ERROR_OUT_OF_MEMORY" : NULL;
    return !*name;
}

int cuDeviceGetCount(int *count) { return *count = gpu_count(), 0; }
int cuDeviceGet(int *gpu, int index) { return *gpu = gpu_count() - 1 - index, 0; }
int cuDeviceGetName(char *name, int room) { return snprintf(name, room, "Mock GPU"), 0; }
int cuDeviceGetUuid(char *uuid, int gpu) { return memset(uuid, 0, 16), uuid[15] = gpu, 0; }
int cuDeviceCanAccessPeer(int *granted) { return *granted = !has_trait("no-peers"), 0; }

int cuDeviceGetPCIBusId(char *address, int room, int gpu) {
    return snprintf(address, room, "%.*s", ADDRESS_LENGTH, gpu_address(gpu)), 0;
}

int cuDevicePrimaryCtxRetain(Handle **context, int gpu) {
    FAULT(OUT_OF_MEMORY);
    if (gpu == 1 && has_trait("full")) return OUT_OF_MEMORY;
    *context = &contexts[gpu];
    return (*context)->gpu = gpu, 0;
}

int cuCtxSetCurrent(Handle *context) { return current = context, 0; }
int cuStreamCreate(Handle **stream) { return make(stream); }
int cuEventCreate(Handle **event) { return make(event); }
int cuMemAlloc_v2(void **memory) { return *memory = calloc(1, KEPT_BYTES), 0; }
int cuMemFreeHost(void *memory) { return free(memory), pinned_end = pinned, 0; }

int cuMemHostAlloc(void **memory, size_t bytes) {
    *memory = pinned = malloc(bytes);
    return pinned_end = pinned + bytes, 0;
}

int cuCtxEnablePeerAccess(Handle *peer) {
    FAULT(UNHEARD_OF);
    int *row = enabled[current->gpu], peers = 0;
    for (int gpu = 0; gpu < MOST_GPUS; gpu++) peers += row[gpu];
    if (has_trait("no-peers")) return UNSUPPORTED;
    if (peers == MOST_PEERS) return TOO_MANY_PEERS;
    return row[peer->gpu]++ ? ALREADY_ENABLED : 0;
}

int cuCtxDisablePeerAccess(Handle *peer) {
    int *cell = &enabled[current->gpu][peer->gpu];
    return *cell ? (*cell = 0) : NOT_ENABLED;
}

int cuEventRecord(Handle *event, Handle *stream) {
    event->seconds = stream->seconds = later(stream->seconds, host_seconds);
    return event->gpu == stream->gpu ? 0 : INVALID_HANDLE;
}

int cuStreamWaitEvent(Handle *stream, Handle *event) {
    return stream->seconds = later(stream->seconds, event->seconds), 0;
}

int cuStreamSynchronize(Handle *stream) {
    host_seconds = later(host_seconds, stream->seconds);
    return is_copying[stream->gpu] = 0;
}

#ifndef NO_STOPWATCH
int cuEventElapsedTime(float *milliseconds, Handle *start, Handle *stop) {
    if (start->gpu != stop->gpu) return INVALID_HANDLE;
    *milliseconds = (stop->seconds - start->seconds) * 1e3;
    return stop->seconds > host_seconds ? NOT_READY : 0;
}
#endif

int cuMemcpyHtoDAsync_v2(void *to, void *from, size_t bytes, Handle *stream) {
    double gbs = (is_pinned(from) ? 24 : 9) + stream->gpu / 10.0;
    return copy(to, from, bytes, stream, &free_at[HOST][stream->gpu], bytes / gbs / 1e9);
}

int cuMemcpyDtoHAsync_v2(void *to, void *from, size_t bytes, Handle *stream) {
    double gbs = (is_pinned(to) ? 26 : 7) + stream->gpu / 10.0;
    return copy(to, from, bytes, stream, &free_at[stream->gpu][HOST], bytes / gbs / 1e9);
}

int cuMemcpyPeerAsync(void *to, Handle *target, void *from, Handle *source, size_t bytes,
                      Handle *stream) {
    int a = source->gpu, b = target->gpu, is_direct = enabled[a][b] && enabled[b][a];
    double gbs = (is_direct ? 20 : 10) + a / 10.0 + b / 100.0, latency = is_direct ? 2e-6 : 15e-6;
    int is_shared = has_trait("shared-link") && a + b == 1;
    double *link = is_shared ? &free_at[0][1] : &free_at[a][b];
    if (is_direct && has_trait("lossy") && a == 1 && b == 0) to = from;
    return copy(to, from, bytes, stream, link, later(bytes / gbs / 1e9, latency));
}
