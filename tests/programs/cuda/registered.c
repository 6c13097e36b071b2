/* Memory that is released while cudaHostRegister still holds it, and correct twins.
 *
 * Usage: registered CASE. Prints `CASE ok`, `CASE STALE` (a copy went through the old pages) or
 * `CASE error N` (CUDA refused a call), and exits with 0. Status 2 means the case could not be
 * set up. Tests find source lines by their `mark:` comments.
 */
#define _GNU_SOURCE
#include "../../standin/raw_syscall.h"
#include <cuda_runtime.h>
#include <malloc.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { LENGTH = 1 << 20, OLD = 0x11, NEW = 0x22, FROM_DEVICE = 0x33, ANONYMOUS = -1 };

static const char *case_name;
static void *device;
static char scratch[LENGTH];

static void check(cudaError_t error)
{
    if (error != cudaSuccess) {
        printf("%s error %d\n", case_name, error);
        exit(0);
    }
}

static void require(bool condition, const char *what)
{
    if (!condition) {
        fprintf(stderr, "%s: could not %s\n", case_name, what);
        exit(2);
    }
}

static bool filled_with(const char *bytes, size_t length, char byte)
{
    return bytes[0] == byte && !memcmp(bytes, bytes + 1, length - 1);
}

static bool device_holds(char byte, size_t length)
{
    check(cudaMemcpy(scratch, device, length, cudaMemcpyDeviceToHost));
    return filled_with(scratch, length, byte);
}

/* Maps `file` at `address`, or anywhere if that is null. */
static char *map(void *address, int file)
{
    int flags = file == ANONYMOUS ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED;
    flags |= address ? MAP_FIXED_NOREPLACE : 0;
    char *buffer = mmap(address, LENGTH, PROT_READ | PROT_WRITE, flags, file, 0); /* mark: map */
    require(buffer != MAP_FAILED, "map the buffer");
    return buffer;
}

/* In memory, because Linux refuses long-term pins on the pages of most disk files. */
static int new_file(void)
{
    int file = memfd_create("registered", 0);
    require(file >= 0 && ftruncate(file, LENGTH) == 0, "create a file");
    return file;
}

static char *registered(char *buffer)
{
    memset(buffer, OLD, LENGTH);
    check(cudaHostRegister(buffer, LENGTH, cudaHostRegisterDefault)); /* mark: register */
    return buffer;
}

static char *remap(char *buffer, int file)
{
    munmap(buffer, LENGTH); /* mark: release */
    return map(buffer, file);
}

static char *stale_mapping(void)
{
    return remap(registered(map(NULL, ANONYMOUS)), ANONYMOUS);
}

static char *stale_heap_block(void)
{
    char *buffer = registered(malloc(LENGTH)); /* mark: malloc */
    /* Volatile, or the compiler may assume that a new block has a new address. */
    volatile uintptr_t address = (uintptr_t)buffer;
    free(buffer);            /* mark: free */
    buffer = malloc(LENGTH); /* mark: malloc-again */
    require((uintptr_t)buffer == address, "regain the address");
    return buffer;
}

static bool upload_arrives(char *buffer)
{
    memset(buffer, NEW, LENGTH);
    check(cudaMemcpy(device, buffer, LENGTH, cudaMemcpyHostToDevice)); /* mark: upload */
    return device_holds(NEW, LENGTH);
}

static bool munmap_upload(void)
{
    return upload_arrives(stale_mapping());
}

static bool munmap_download(void)
{
    check(cudaMemcpy(device, memset(scratch, FROM_DEVICE, LENGTH), LENGTH, cudaMemcpyHostToDevice));
    char *buffer = memset(stale_mapping(), NEW, LENGTH);
    check(cudaMemcpy(buffer, device, LENGTH, cudaMemcpyDeviceToHost)); /* mark: download */
    return filled_with(buffer, LENGTH, FROM_DEVICE);
}

static bool free_upload(void)
{
    mallopt(M_MMAP_THRESHOLD, LENGTH / 8);
    return upload_arrives(stale_heap_block());
}

static bool trim_upload(void)
{
    mallopt(M_MMAP_MAX, 0);
    mallopt(M_TRIM_THRESHOLD, LENGTH / 8);
    /* Only the top of the heap is trimmed, so leave a hole below for the driver's own blocks. */
    static void *volatile hole, *volatile fence;
    hole = malloc(LENGTH / 2);
    fence = malloc(LENGTH);
    require(hole && fence, "grow the heap");
    free(hole);
    return upload_arrives(stale_heap_block());
}

static bool raw_munmap_upload(void)
{
    char *buffer = registered(map(NULL, ANONYMOUS));
    raw_syscall(SYS_munmap, buffer, LENGTH, 0, 0, 0, 0);
    return upload_arrives(map(buffer, ANONYMOUS));
}

static bool async_upload(void)
{
    cudaStream_t stream;
    check(cudaStreamCreate(&stream));
    char *buffer = memset(stale_mapping(), NEW, LENGTH);
    check(cudaMemcpyAsync(device, buffer, LENGTH, cudaMemcpyDefault, stream)); /* mark: async */
    check(cudaStreamSynchronize(stream));
    check(cudaStreamDestroy(stream));
    return device_holds(NEW, LENGTH);
}

static bool upload_2d(void)
{
    enum { PITCH = 4096, WIDTH = PITCH / 2, ROWS = LENGTH / PITCH };
    const enum cudaMemcpyKind upload = cudaMemcpyHostToDevice;
    char *buffer = memset(stale_mapping(), NEW, LENGTH);
    check(cudaMemcpy2D(device, WIDTH, buffer, PITCH, WIDTH, ROWS, upload)); /* mark: 2d */
    return device_holds(NEW, WIDTH * ROWS);
}

static bool register_again(void)
{
    char *buffer = stale_mapping();
    check(cudaHostRegister(buffer, LENGTH, cudaHostRegisterDefault)); /* mark: register-again */
    return upload_arrives(buffer);
}

static bool file_remap(void)
{
    return upload_arrives(remap(registered(map(NULL, new_file())), new_file()));
}

static bool released_unused(void)
{
    char *other = map(NULL, ANONYMOUS);
    munmap(registered(map(NULL, ANONYMOUS)), LENGTH); /* mark: release-unused */
    return upload_arrives(other);
}

static bool late_unregister(void)
{
    char *buffer = stale_mapping();
    bool arrived = upload_arrives(buffer);
    check(cudaHostUnregister(buffer));
    return arrived;
}

/* The buffer stays the program's, which counts on its being registered still. */
static bool discard_upload(void)
{
    char *buffer = registered(map(NULL, ANONYMOUS));
    require(!madvise(buffer, LENGTH, MADV_DONTNEED), "discard the pages"); /* mark: discard */
    bool arrived = upload_arrives(buffer);
    cudaError_t again = cudaHostRegister(buffer, LENGTH, 0);
    require(again == cudaErrorHostMemoryAlreadyRegistered && cudaGetLastError(), "stay registered");
    check(cudaHostUnregister(buffer));
    return arrived;
}

/* The rest of the registration stays in use. */
static bool shrunk(void)
{
    char *buffer = registered(map(NULL, ANONYMOUS));
    munmap(buffer + LENGTH / 2, LENGTH / 2);
    memset(buffer, NEW, LENGTH / 2);
    check(cudaMemcpy(device, buffer, LENGTH / 2, cudaMemcpyHostToDevice));
    cudaError_t again = cudaHostRegister(buffer, LENGTH / 2, 0);
    require(again == cudaErrorHostMemoryAlreadyRegistered && cudaGetLastError(), "stay registered");
    check(cudaHostUnregister(buffer));
    return device_holds(NEW, LENGTH / 2);
}

/* The release falls inside a capture, which a call that waits for the device would void. */
static bool during_capture(void)
{
    cudaStream_t stream;
    cudaGraph_t graph;
    char *buffer = registered(map(NULL, ANONYMOUS));
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    remap(buffer, ANONYMOUS);
    check(cudaMemsetAsync(device, 0, LENGTH, stream));
    check(cudaStreamEndCapture(stream, &graph));
    return upload_arrives(buffer);
}

static bool unregister_first(void)
{
    char *buffer = registered(map(NULL, ANONYMOUS));
    check(cudaHostUnregister(buffer));
    return upload_arrives(remap(buffer, ANONYMOUS));
}

static bool cycles(void)
{
    bool arrived = true;
    char *buffer = map(NULL, ANONYMOUS);
    for (int cycle = 0; cycle < 20; cycle++) {
        arrived &= upload_arrives(registered(buffer));
        check(cudaHostUnregister(buffer));
        remap(buffer, ANONYMOUS);
    }
    return arrived;
}

/* The file keeps its pages, so the registration is good for the second mapping too. */
static bool same_file_remap(void)
{
    int file = new_file();
    char *buffer = remap(registered(map(NULL, file)), file);
    bool arrived = upload_arrives(buffer);
    check(cudaHostUnregister(buffer));
    return arrived;
}

static char *lifelong_buffer;

static void free_lifelong_buffer(void)
{
    free(lifelong_buffer);
}

static bool free_at_exit(void)
{
    mallopt(M_MMAP_THRESHOLD, LENGTH / 8);
    lifelong_buffer = registered(malloc(LENGTH));
    atexit(free_lifelong_buffer);
    return upload_arrives(lifelong_buffer);
}

static bool reset_then_reuse(void)
{
    char *buffer = registered(map(NULL, ANONYMOUS));
    check(cudaDeviceReset());
    check(cudaMalloc(&device, LENGTH));
    return upload_arrives(remap(buffer, ANONYMOUS));
}

/* Libraries learn what a pointer is by making calls that may fail. Those change nothing. */
static bool failed_probes(void)
{
    char *buffer = map(NULL, ANONYMOUS);
    bool refused = cudaHostUnregister(buffer) == cudaErrorHostMemoryNotRegistered;
    registered(buffer);
    refused &= cudaHostRegister(buffer, LENGTH, 0) == cudaErrorHostMemoryAlreadyRegistered;
    require(refused && cudaGetLastError() != cudaSuccess, "make the probes fail");
    bool arrived = upload_arrives(buffer);
    check(cudaHostUnregister(buffer));
    return arrived && upload_arrives(remap(buffer, ANONYMOUS));
}

/* No copy comes near this block, so only its registration makes its free matter. */
static bool small_block_left(void)
{
    char *block = malloc(LENGTH / 64);
    check(cudaHostRegister(block, LENGTH / 64, cudaHostRegisterDefault));
    free(block); /* mark: free-small */
    return upload_arrives(map(NULL, ANONYMOUS));
}

static const struct {
    const char *name;
    bool (*data_arrives)(void);
} cases[] = {
    /* Faulty. */
    {"munmap-upload", munmap_upload},
    {"munmap-download", munmap_download},
    {"free-upload", free_upload},
    {"trim-upload", trim_upload},
    {"raw-munmap-upload", raw_munmap_upload},
    {"async-upload", async_upload},
    {"2d-upload", upload_2d},
    {"register-again", register_again},
    {"file-remap", file_remap},
    {"late-unregister", late_unregister},
    {"discard-upload", discard_upload},
    {"during-capture", during_capture},
    {"shrunk", shrunk},
    {"released-unused", released_unused},
    {"small-block-left", small_block_left},
    /* Correct. */
    {"unregister-first", unregister_first},
    {"cycles", cycles},
    {"same-file-remap", same_file_remap},
    {"free-at-exit", free_at_exit},
    {"reset-then-reuse", reset_then_reuse},
    {"failed-probes", failed_probes},
};

int main(int argc, char **argv)
{
    for (size_t i = 0; argc == 2 && i < sizeof cases / sizeof *cases; i++) {
        if (strcmp(argv[1], cases[i].name))
            continue;
        case_name = cases[i].name;
        check(cudaMalloc(&device, LENGTH));
        printf("%s %s\n", case_name, cases[i].data_arrives() ? "ok" : "STALE");
        return 0;
    }
    fputs("usage: registered CASE, one of:\n", stderr);
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        fprintf(stderr, "  %s\n", cases[i].name);
    return 2;
}
