/* A tool whose munmap goes straight to the kernel, and so past the hooks of the caches.
 * It prints each call that the kernel refuses. */
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

int munmap(void *address, size_t length)
{
    int result = syscall(SYS_munmap, address, length);
    if (result)
        dprintf(STDERR_FILENO, "refused %p\n", address);
    return result;
}
