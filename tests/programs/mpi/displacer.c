/* A tool whose munmap goes straight to the kernel, and so past the hooks of the caches. */
#include <stddef.h>
#include <sys/syscall.h>
#include <unistd.h>

int munmap(void *address, size_t length)
{
    return syscall(SYS_munmap, address, length);
}
