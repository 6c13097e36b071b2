/* A cache's hook that frees memory while it holds its lock. It aborts where a real one would hang. */
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

int munmap(void *address, size_t length)
{
    static int is_locked;
    if (is_locked++)
        abort();
    void *volatile bookkeeping = malloc(8192);
    free(bookkeeping);
    is_locked = 0;
    return syscall(SYS_munmap, address, length);
}
