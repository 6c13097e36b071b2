/* Takes host memory in every way that misleads, and says what the kernel saw.
 *
 * Usage: host_memory DEVICE_MIB PINNED_MIB TOUCHED_MIB. For each step it prints its name, and by
 * how many bytes the address space and the resident memory grew. The name is the step's mark.
 */
#define _GNU_SOURCE
#include "accel.h"
#include <cuda_runtime.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { MIB = 1 << 20, STAGING = 4 * MIB };

static long reserved, resident;

static void finish_step(const char *name, int has_failed)
{
    long size, pages;
    FILE *statm = fopen("/proc/self/statm", "r");
    if (has_failed || !statm || fscanf(statm, "%ld %ld", &size, &pages) != 2) {
        fprintf(stderr, "%s failed: %d\n", name, has_failed);
        exit(2);
    }
    fclose(statm);
    printf("%s %ld %ld\n", name, (size - reserved) * 4096, (pages - resident) * 4096);
    reserved = size;
    resident = pages;
}

static void *reserve(size_t length)
{
    const int access = PROT_READ | PROT_WRITE, flags = MAP_PRIVATE | MAP_ANONYMOUS;
    return mmap(NULL, length, access, flags, -1, 0); /* mark: early */
}

int main(int argc, char **argv)
{
    if (argc != 4)
        return 2;
    size_t on_device = atol(argv[1]) * MIB, pinned = atol(argv[2]) * MIB;
    size_t touched = atol(argv[3]) * MIB;
    void *device, *idle, *staging, *managed;
    const enum cudaMemcpyKind down = cudaMemcpyDeviceToHost;

    finish_step("start", 0);
    void *early = reserve(touched);
    finish_step("early", early == MAP_FAILED);
    finish_step("context", cudaFree(NULL));                    /* mark: context */
    finish_step("device", cudaMalloc(&device, on_device));     /* mark: device */
    finish_step("pinned", cudaHostAlloc(&idle, pinned, 0));    /* mark: pinned */
    finish_step("staging", cudaMallocHost(&staging, STAGING)); /* mark: staging */
    finish_step("upload", cudaMemcpy(device, staging, STAGING, cudaMemcpyHostToDevice));
    finish_step("download", cudaMemcpy(early, device, touched, down)); /* mark: download */

    /* The kernel merges the mappings of these two, and only one is touched. */
    char *volatile untouched = malloc(touched); /* mark: untouched */
    char *scratch = malloc(touched);            /* mark: scratch */
    finish_step("scratch", !untouched || !scratch);
    finish_step("build", accel_build(device, scratch, touched)); /* mark: build */

    finish_step("managed", cudaMallocManaged(&managed, touched, 1)); /* mark: managed */
    finish_step("rebuild", accel_build(device, managed, touched));   /* mark: rebuild */

    finish_step("wait", cudaDeviceSynchronize()); /* mark: wait */
    char *volatile brief = malloc(touched);       /* mark: brief */
    memset(brief, 1, touched);
    finish_step("brief", brief[touched / 2] != 1);
    free(brief); /* mark: free-brief */

    finish_step("end", cudaFreeHost(staging) ?: cudaFree(device));
    return cudaDeviceReset();
}
