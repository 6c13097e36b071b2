/* Mapping pages at a chosen address, and system calls that no library hook can see. */
#ifndef PAGES_H
#define PAGES_H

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

static inline long raw_syscall(long number, void *address, long b, long c, long d, long e)
{
#ifdef __aarch64__
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = (long)address, x1 __asm__("x1") = b;
    register long x2 __asm__("x2") = c, x3 __asm__("x3") = d, x4 __asm__("x4") = e;
    register long x5 __asm__("x5") = 0;
    __asm__ volatile("svc 0"
                     : "+r"(x0)
                     : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5)
                     : "memory");
    return x0;
#else
    register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = 0;
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(address), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return number;
#endif
}

static inline void raw_unmap(void *address, size_t size)
{
    NEED(raw_syscall(SYS_munmap, address, size, 0, 0, 0) == 0);
}

#endif
