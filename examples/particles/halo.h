/* The pinned host buffers through which particles travel between the GPU and MPI. */
#ifndef HALO_H
#define HALO_H

#include <cuda_runtime.h>
#include <stdio.h>
#include <stdlib.h>

struct particle {
    double x, y, z, charge;
};

#define MAX_PARTICLES 131072 /* 4 MiB */

struct halo {
    void *outgoing, *incoming;
    size_t count;
};

/* Makes room for `count` particles each way. The contents are lost. */
void resize_halo(struct halo *halo, size_t count);
void free_halo(struct halo *halo);

static inline void check(cudaError_t error)
{
    if (error != cudaSuccess) {
        fprintf(stderr, "particles: CUDA error %d: %s\n", error, cudaGetErrorString(error));
        exit(1);
    }
}

#endif
