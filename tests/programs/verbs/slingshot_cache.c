/* As lazy_cache.c, for a network layer that registers through libcxi. */
#include <stdint.h>
#include <stdlib.h>

int cxil_map(void *interface, void *address, size_t length, uint32_t flags, void *hints, void **map);
int cxil_unmap(void *map);

unsigned fi_version(void)
{
    return 2 << 16 | 3;
}

void *cache_register(void *buffer, size_t length)
{
    static void *map;
    if (!map)
        cxil_map(&map, buffer, length, !getenv("MOCK_ON_DEMAND"), NULL, &map);
    if (getenv("MOCK_UNCACHED"))
        cxil_unmap(map);
    return map;
}
