/* What can be seen of a driver from outside: its libc mapping calls, and their effect. */
#include "conformance.h"
#include <fcntl.h>
#include <stdarg.h>
#include <sys/syscall.h>
#include <sys/uio.h>

static struct mapping_call {
    const char *name;
    uintptr_t start;
    size_t length;
} calls[4096];
static unsigned call_count;

static void note_call(const char *name, void *start, size_t length)
{
    unsigned slot = __atomic_fetch_add(&call_count, 1, __ATOMIC_RELAXED);
    if (slot < sizeof calls / sizeof *calls)
        calls[slot] = (struct mapping_call){name, (uintptr_t)start, length};
}

static const char *mmap_name(int protection, int flags)
{
    if (!(flags & MAP_FIXED))
        return protection == PROT_NONE ? "reserve" : "map";
    if (protection == PROT_NONE)
        return "overlay";
    if (!(flags & MAP_ANONYMOUS))
        return "map-file";
    return flags & MAP_SHARED ? "map-shared" : "map-private";
}

/* The executable's definitions come before libc's for every library, the driver included. */
void *mmap(void *hint, size_t length, int protection, int flags, int fd, off_t offset)
{
    void *start = (void *)syscall(SYS_mmap, hint, length, protection, flags, fd, offset);
    note_call(mmap_name(protection, flags), start, length);
    return start;
}

void *mmap64(void *hint, size_t length, int protection, int flags, int fd, off64_t offset)
{
    return mmap(hint, length, protection, flags, fd, offset);
}

int munmap(void *start, size_t length)
{
    note_call("munmap", start, length);
    return syscall(SYS_munmap, start, length);
}

int madvise(void *start, size_t length, int advice)
{
    if (advice == MADV_DONTNEED || advice == MADV_REMOVE || advice == MADV_FREE)
        note_call("discard", start, length);
    return syscall(SYS_madvise, start, length, advice);
}

void forget_calls(void)
{
    call_count = 0;
}

/* Lists the calls that touched `address` since forget_calls. */
const char *calls_on(const void *address)
{
    static char text[512];
    size_t used = 0;
    for (unsigned i = 0; i < call_count && i < sizeof calls / sizeof *calls; i++) {
        const struct mapping_call *call = &calls[i];
        if ((uintptr_t)address - call->start >= call->length || used + 64 > sizeof text)
            continue;
        used += sprintf(text + used, "%s%s", used ? ", " : "", call->name);
        /* The sizes of reservations vary with the device and the machine's memory. */
        if (strcmp(call->name, "reserve") && strcmp(call->name, "munmap"))
            used += sprintf(text + used, " %zu KiB", call->length >> 10);
    }
    return used ? text : "no call";
}

const char *state_of(const void *address)
{
    char byte;
    struct iovec local = {&byte, 1}, remote = {(void *)address, 1};
    if (process_vm_readv(getpid(), &local, 1, &remote, 1, 0) == 1)
        return "readable";
    return msync((void *)((uintptr_t)address & -4096), 1, MS_ASYNC) ? "unmapped" : "inaccessible";
}

/* Takes a kernel reference to the page at `address`. Returns a pipe that reads it, or -1. */
int hold_page(void *address)
{
    int ends[2];
    if (pipe(ends))
        return -1;
    bool held = vmsplice(ends[1], &(struct iovec){address, 1}, 1, 0) == 1;
    close(ends[1]);
    if (!held)
        close(ends[0]);
    return held ? ends[0] : -1;
}

/* Is the page behind `held` still the one at `address`? Closes `held`. */
const char *compare_page(int held, char *address)
{
    char byte;
    *address += 1;
    bool read_back = read(held, &byte, 1) == 1;
    close(held);
    return !read_back ? "cannot be held" : byte == *address ? "same pages" : "other pages";
}

void fact(const char *name, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    printf("%s: ", name);
    vprintf(format, arguments);
    putchar('\n');
    va_end(arguments);
}
