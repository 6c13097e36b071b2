/* A network layer with a registration cache that never deregisters, and whose work requests and
 * hooks cannot be seen. The tests build it under the names of real ones. */
#include "mock_verbs.h"

unsigned fi_version(void)
{
    return 2 << 16 | 3;
}

struct ibv_mr *cache_register(void *buffer, size_t length)
{
    static struct ibv_mr *region;
    return region = region ?: ibv_reg_mr(NULL, buffer, length, 0);
}
