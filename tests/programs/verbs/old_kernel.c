/* Makes the kernel and libibverbs answer as they did before pinned pages were copied on fork. */
#define _GNU_SOURCE
#include "old_kernel.h"

#include <dlfcn.h>
#include <sys/personality.h>

enum { FORK_DISABLED, FORK_ENABLED };

static enum kernel pretended;

void pretend(enum kernel kernel)
{
    pretended = kernel;
    personality(kernel == REAL_KERNEL ? PER_LINUX : PER_LINUX | UNAME26);
}

int ibv_is_fork_initialized(void)
{
    if (pretended != REAL_KERNEL)
        return pretended == OLD_KERNEL ? FORK_DISABLED : FORK_ENABLED;
    int (*real)(void) = dlsym(dlopen("libibverbs.so.1", RTLD_LAZY), __func__);
    return real();
}
