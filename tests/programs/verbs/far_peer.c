/* The two ends of a remote write, each run by itself, on mock_verbs.c. They agree on the address,
 * and on the key, which is the mock's first.
 *
 *   far_peer target|writer
 */
#define _GNU_SOURCE
#include "mock_verbs.h"

#include <string.h>
#include <sys/mman.h>

enum { BYTES = 64 << 10, KEY = 1 };
#define TARGET ((void *)0x200000000000)

static void *new_pages(void *at)
{
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | (at ? MAP_FIXED : 0);
    return mmap(at, BYTES, PROT_READ | PROT_WRITE, flags, -1, 0); /* mark: release */
}

static int lose_pages(void)
{
    const int access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
    struct ibv_mr *region = ibv_reg_mr(NULL, new_pages(TARGET), BYTES, access);
    return region->rkey != KEY || new_pages(TARGET) != TARGET;
}

static int write_to_target(void)
{
    struct ibv_mr *region = ibv_reg_mr(NULL, new_pages(NULL), BYTES, 0);
    struct ibv_qp queue = {.context = region->context, .pd = region->pd};
    struct ibv_sge whole = {(uintptr_t)region->addr, BYTES, region->lkey};
    struct ibv_send_wr *refused, work = {.sg_list = &whole, .num_sge = 1};
    work.opcode = IBV_WR_RDMA_WRITE;
    work.wr.rdma.remote_addr = (uintptr_t)TARGET, work.wr.rdma.rkey = KEY;
    return ibv_post_send(&queue, &work, &refused) || ibv_dereg_mr(region);
}

int main(int argc, char **argv)
{
    return argc != 2 ? 2 : strcmp(argv[1], "target") ? write_to_target() : lose_pages();
}
