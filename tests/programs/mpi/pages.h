/* Mapping pages at a chosen address, and system calls that no library hook can see. */
#ifndef PAGES_H
#define PAGES_H

#include "../../standin/raw_syscall.h"
#include "need.h"

#include <sys/mman.h>
#include <sys/syscall.h>

#define MIB (1L << 20)
#define READ_WRITE (PROT_READ | PROT_WRITE)
#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS)

/* Unused address space for each case, so that cases cannot affect each other. */
static inline char *address_for_case(int number)
{
    return (char *)0x200000000000 + number * 16 * MIB;
}

/* The address is only a hint, because MAP_FIXED would alert the caches' hooks. */
static inline void *map_at(void *address, size_t size)
{
    NEED(mmap(address, size, READ_WRITE, ANONYMOUS, -1, 0) == address);
    return address;
}

/* No program passes a sixth argument. */
#define raw_syscall(...) raw_syscall(__VA_ARGS__, 0)

static inline void raw_unmap(void *address, size_t size)
{
    NEED(raw_syscall(SYS_munmap, address, size, 0, 0, 0) == 0);
}

#endif
