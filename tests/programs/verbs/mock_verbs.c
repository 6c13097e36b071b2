/* Stands for an adapter that Soft-RoCE is not: one with on-demand paging, which refuses probes. */
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdlib.h>

#undef ibv_reg_mr

static int post_send(struct ibv_qp *queue, struct ibv_send_wr *work, struct ibv_send_wr **refused)
{
    (void)queue, (void)work, (void)refused;
    return 0;
}

/* While it is set, registrations fail as at the locked-memory limit. */
int mock_is_full;

static struct ibv_device device = {.name = "mock0"};
static struct ibv_context context = {.device = &device, .ops.post_send = post_send};

struct ibv_mr *ibv_reg_mr(struct ibv_pd *domain, void *address, size_t length, int access)
{
    static uint32_t key;
    if (!address || access & IBV_ACCESS_REMOTE_ATOMIC) {
        errno = address ? EOPNOTSUPP : ENOMEM;
        return NULL;
    }
    if (mock_is_full) {
        errno = ENOMEM;
        return NULL;
    }
    struct ibv_mr *region = malloc(sizeof *region);
    key++;
    *region = (struct ibv_mr){&context, domain, address, length, .lkey = key, .rkey = key};
    return region;
}

int ibv_dereg_mr(struct ibv_mr *region)
{
    free(region);
    return 0;
}
