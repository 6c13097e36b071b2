/* What a program may ask of mock_verbs.c, beyond registering memory. */
#ifndef MOCK_VERBS_H
#define MOCK_VERBS_H

#include <infiniband/verbs.h>

#undef ibv_reg_mr

enum { MOCK_ADAPTERS = 2 };

/* A protection domain on each adapter; ibv_reg_mr takes NULL for the first. Each adapter numbers
 * its keys from 1, so their keys coincide, as those of real adapters may. */
extern struct ibv_pd mock_domains[MOCK_ADAPTERS];

/* While it is set, registrations fail as at the locked-memory limit. */
extern int mock_is_full;

/* These are newer than Debian's headers. */
enum { MOCK_IOVA = 1, MOCK_FD = 4 };
struct mock_attributes {
    size_t length;
    int access;
    uint64_t present, iova;
    void *address;
};
struct ibv_mr *ibv_reg_mr_ex(struct ibv_pd *domain, struct mock_attributes *given);
struct ibv_mr *mlx5dv_reg_dmabuf_mr(struct ibv_pd *domain, uint64_t offset, size_t length,
                                    uint64_t iova, int fd, int access, int mlx5_access);

/* Posts a send with the region's key, on a queue pair in the region's domain. */
static inline int mock_send(struct ibv_mr *region, void *buffer, uint32_t length)
{
    struct ibv_qp queue = {.context = region->context, .pd = region->pd};
    struct ibv_sge segment = {(uintptr_t)buffer, length, region->lkey};
    struct ibv_send_wr work = {.sg_list = &segment, .num_sge = 1, .opcode = IBV_WR_SEND}, *refused;
    return ibv_post_send(&queue, &work, &refused);
}

#endif
