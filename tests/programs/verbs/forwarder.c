/* A component that tells UCX it will forward every release, so that UCX installs no hooks.
 *
 * It keeps its word for the program's munmap, if linked with --wrap=munmap, and for nothing else.
 */
#include <stddef.h>

#define UCM_EVENT_VM_UNMAPPED (1 << 17)

void ucm_set_external_event(int events);
void ucm_vm_munmap(void *address, size_t length);
int __real_munmap(void *address, size_t length);

__attribute__((constructor)) static void promise(void)
{
    ucm_set_external_event(UCM_EVENT_VM_UNMAPPED);
}

int __wrap_munmap(void *address, size_t length)
{
    ucm_vm_munmap(address, length);
    return __real_munmap(address, length);
}
