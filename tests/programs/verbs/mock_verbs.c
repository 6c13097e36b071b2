/* Stands for adapters that Soft-RoCE is not: they page on demand, refuse probes, take dma-bufs, or
 * are Slingshot's. */
#include "mock_verbs.h"

#include <errno.h>
#include <stdlib.h>

static int post_send(struct ibv_qp *queue, struct ibv_send_wr *work, struct ibv_send_wr **refused)
{
    (void)queue, (void)work, (void)refused;
    return 0;
}

int mock_is_full;

static struct ibv_device devices[MOCK_ADAPTERS] = {{.name = "mock0"}, {.name = "mock1"}};
static struct ibv_context contexts[MOCK_ADAPTERS] = {
    {.device = &devices[0], .ops.post_send = post_send},
    {.device = &devices[1], .ops.post_send = post_send},
};
struct ibv_pd mock_domains[MOCK_ADAPTERS] = {{.context = &contexts[0]}, {.context = &contexts[1]}};

struct ibv_mr *ibv_reg_mr(struct ibv_pd *domain, void *address, size_t length, int access)
{
    static uint32_t last_keys[MOCK_ADAPTERS];
    if (!address || access & IBV_ACCESS_REMOTE_ATOMIC) {
        errno = address ? EOPNOTSUPP : ENOMEM;
        return NULL;
    }
    if (mock_is_full) {
        errno = ENOMEM;
        return NULL;
    }
    domain = domain ?: &mock_domains[0];
    uint32_t key = ++last_keys[domain - mock_domains];
    struct ibv_mr *region = malloc(sizeof *region);
    *region = (struct ibv_mr){domain->context, domain, address, length, .lkey = key, .rkey = key};
    return region;
}

int ibv_dereg_mr(struct ibv_mr *region)
{
    free(region);
    return 0;
}

/* As in libibverbs, the region's address is the offset within the dma-buf. */
struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *domain, uint64_t offset, size_t length,
                                 uint64_t iova, int fd, int access)
{
    (void)iova, (void)fd;
    struct ibv_mr *region = ibv_reg_mr(domain, &domain, length, access);
    region->addr = (void *)offset;
    return region;
}

struct ibv_mr *mlx5dv_reg_dmabuf_mr(struct ibv_pd *domain, uint64_t offset, size_t length,
                                    uint64_t iova, int fd, int access, int mlx5_access)
{
    return ibv_reg_dmabuf_mr(domain, offset, length, iova, fd, access | mlx5_access);
}

struct ibv_mr *ibv_reg_mr_ex(struct ibv_pd *domain, struct mock_attributes *given)
{
    return ibv_reg_dmabuf_mr(domain, 0, given->length, given->iova, -1, given->access);
}

int cxil_map(void *interface, void *address, size_t length, uint32_t flags, void *hints, void **map)
{
    (void)interface, (void)address, (void)length, (void)flags, (void)hints;
    return !(*map = malloc(1));
}

int cxil_unmap(void *map)
{
    free(map);
    return 0;
}
