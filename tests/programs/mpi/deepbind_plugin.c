/* Loaded with RTLD_DEEPBIND, so this call binds to libc's munmap and to no preload's. */
#include <stddef.h>
#include <sys/mman.h>

int plugin_unmap(void *address, size_t size)
{
    return munmap(address, size);
}
