/* An IPC mapping that is used after its owner freed the block. See cases.h. */
#define _GNU_SOURCE
#include <mpi.h>

#include "gpu_aware.h"
#include "sharing.h"

static void *owned_block(char byte)
{
    return rank == OWNER ? new_block(LARGE, byte) : NULL;
}

static void replace(void *block)
{
    free_block(block);
    require(rank == PEER || owned_block(NEW) == block, "regain the address");
    MPI_Barrier(MPI_COMM_WORLD);
}

static void *replaced_block(bool share_again)
{
    void *block = share(owned_block(OLD));
    if (share_again)
        close_mapping(block);
    replace(block);
    return share_again ? share(block) : block;
}

static int finish(void *block, int outcome)
{
    close_mapping(block);
    free_block(block);
    return outcome;
}

static int peer_reads(void *block)
{
    if (rank == OWNER)
        return finish(block, OK);
    check(cudaMemcpy(device, block, LARGE, ON_DEVICE)); /* mark: read */
    return finish(block, device_holds(device, LARGE, NEW));
}

static int peer_writes(void *block)
{
    if (rank == PEER)
        check(cudaMemset(block, OTHER, LARGE)); /* mark: write */
    check(cudaDeviceSynchronize());
    MPI_Barrier(MPI_COMM_WORLD);
    return finish(block, rank == OWNER ? device_holds(block, LARGE, OTHER) : OK);
}

static int peer_launches(void *block)
{
    if (rank == PEER)
        check(LAUNCH(kernels.fill, stream, ADDRESS(block), LARGE, OTHER)); /* mark: launch */
    check(cudaDeviceSynchronize());
    MPI_Barrier(MPI_COMM_WORLD);
    return finish(block, rank == OWNER ? device_holds(block, LARGE, OTHER) : OK);
}

static int kernel_on_old_mapping(void)
{
    return peer_launches(replaced_block(false));
}

static int kernel_on_new_mapping(void)
{
    return peer_launches(replaced_block(true));
}

static int read_old_mapping(void)
{
    return peer_reads(replaced_block(false));
}

static int read_new_mapping(void)
{
    return peer_reads(replaced_block(true));
}

static int write_old_mapping(void)
{
    return peer_writes(replaced_block(false));
}

static int write_new_mapping(void)
{
    return peer_writes(replaced_block(true));
}

static int transfer(void *block, char byte)
{
    if (rank == OWNER)
        return MPI_Send(MESSAGE(block, LARGE));          /* mark: send */
    MPI_Recv(MESSAGE(device, LARGE), MPI_STATUS_IGNORE); /* mark: receive */
    return device_holds(device, LARGE, byte);
}

/* The program is correct. Whether its last message arrives is up to the library's cache. */
static int send_replaced_block(unsigned mode)
{
    gpu_aware_mode(mode);
    void *block = owned_block(OTHER);
    for (int message = 0; message < 3; message++)
        require(transfer(block, OTHER) == OK, "deliver the early messages");
    replace(block);
    int outcome = transfer(block, NEW);
    gpu_aware_mode(STAGE);
    MPI_Barrier(MPI_COMM_WORLD);
    free_block(block);
    return outcome;
}

static int library_keeps_mapping(void)
{
    return send_replaced_block(USE_IPC | TRUST_OLD_MAPPING);
}

static int library_checks_handle(void)
{
    return send_replaced_block(USE_IPC);
}

CASES(
    /* Faulty. */
    {"read-old-mapping", read_old_mapping},
    {"write-old-mapping", write_old_mapping},
    {"kernel-on-old-mapping", kernel_on_old_mapping},
    {"library-keeps-mapping", library_keeps_mapping},
    /* Correct. */
    {"read-new-mapping", read_new_mapping},
    {"write-new-mapping", write_new_mapping},
    {"kernel-on-new-mapping", kernel_on_new_mapping},
    {"library-checks-handle", library_checks_handle},
)
