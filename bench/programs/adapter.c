/* A libibverbs whose registrations pin nothing, so that any machine can have 100,000 of them. */
#include <infiniband/verbs.h>
#include <stdlib.h>

#undef ibv_reg_mr

struct ibv_mr *ibv_reg_mr(struct ibv_pd *domain, void *address, size_t length, int access)
{
    static struct ibv_device device = {.name = "none"};
    static struct ibv_context context = {.device = &device};
    static uint32_t key;
    struct ibv_mr *region = malloc(sizeof *region);
    (void)access;
    key++;
    *region = (struct ibv_mr){&context, domain, address, length, key, key, key};
    return region;
}
