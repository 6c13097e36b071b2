/* What the topics of the conformance program share. */
#ifndef CONFORMANCE_H
#define CONFORMANCE_H

#define _GNU_SOURCE
#include <cuda.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define COUNT(array) (sizeof(array) / sizeof *(array))
#define MUST(call) must(call, #call)
/* Reports the result of a call, the mapping calls it made on `address`, and what they left. */
#define EFFECT(name, call, address) (forget_calls(), effect(name, call, address))

enum { OLD = 1, NEW = 2, FROM_DEVICE = 3 };

enum style { BLOCKING, ASYNCHRONOUS, ROWS };

/* observe.c */

void forget_calls(void);
const char *calls_on(const void *address);
const char *state_of(const void *address);
int hold_page(void *address);
const char *compare_page(int held, char *address);
__attribute__((format(printf, 2, 3))) void fact(const char *name, const char *format, ...);

/* main.c, contexts.c, copies.c */

void must(CUresult result, const char *call);
void effect(const char *name, CUresult result, const void *address);
const char *sameness(const void *first, const void *second);
char *pinned(size_t length);
char *pageable(void *address, size_t length, int byte);
CUdeviceptr on_device(size_t length);
int device_byte(CUdeviceptr address); /* or the error, negated */
CUstream new_stream(unsigned flags);
void start_driver(void);
void use_primary(void);
const char *pages_used(bool upload, enum style style, char *host, size_t length);

/* The topics. */

void allocation_and_release(void), neighbours(void), write_combined(void), device_addresses(void);
void misuse(void), stale_registration(void), ordering(void), virtual_memory(void), pools(void);
void teardown(void), lookups(void), device_kinds(void), device_bounds(void);
void memsets_and_kernels(void), shared_memory(void), waits(void), returns(void), events(void);
void graphs(void), sync_memops(void), two_contexts(void), kernel_arguments(void);

#endif
