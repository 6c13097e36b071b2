/* gpu_aware.c lets an MPI that knows no CUDA take device buffers. It is a library, so that its
 * driver calls happen inside the program's MPI calls, as those of a CUDA-aware MPI do. */
#ifndef GPU_AWARE_H
#define GPU_AWARE_H

enum {
    /* Device memory is staged through the host. */
    STAGE = 0,
    /* MPI_Send offers an IPC handle, and MPI_Recv keeps its mapping open. */
    USE_IPC = 1,
    /* Faults of a library that hears of no free: it goes by the address alone. */
    TRUST_OLD_MAPPING = 2,
    TRUST_OLD_KIND = 4,
    /* MPI_Send registers its first host buffer with CUDA, and keeps it so. */
    REGISTER_HOST_BUFFERS = 8,
};

/* Empties the caches too. Both ranks must choose the same mode. $GPU_AWARE_MODE is the first. */
void gpu_aware_mode(unsigned mode);

#endif
