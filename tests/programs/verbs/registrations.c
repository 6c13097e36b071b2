/* A program that registers its own memory, with mock_verbs.c. */
#define _GNU_SOURCE
#include "../mpi/hazards/cases.h"
#include "../mpi/pages.h"
#include "mock_verbs.h"

#include <sys/resource.h>

static char *fresh_pages(void)
{
    static int number;
    return map_at(address_for_case(number++), 2 * MIB);
}

static void post(struct ibv_mr *region, char *buffer)
{
    NEED(mock_send(region, buffer, MIB) == 0);
}

static void replace(char *pages)
{
    NEED(munmap(pages, MIB) == 0); /* mark: release */
    map_at(pages, MIB);
}

/* The corrected twin pages on demand. */
static bool pinned(void)
{
    char *pages = fresh_pages();
    const int access = faulty ? 0 : IBV_ACCESS_ON_DEMAND;
    struct ibv_mr *region = ibv_reg_mr(NULL, pages, MIB, access); /* mark: registration */
    post(region, pages);
    replace(pages);
    post(region, pages);
    return ibv_dereg_mr(region);
}

static bool cycles(void)
{
    char *pages = fresh_pages();
    for (int cycle = 0; cycle < 100; cycle++) {
        struct ibv_mr *region = ibv_reg_mr(NULL, pages, MIB, 0);
        post(region, pages);
        ibv_dereg_mr(region);
        replace(pages);
    }
    return false;
}

/* The old registration overlaps the new one, and is withdrawn only later. */
static bool lazy_and_overlapping(void)
{
    char *pages = fresh_pages();
    struct ibv_mr *old = ibv_reg_mr(NULL, pages, 2 * MIB, 0);
    replace(pages);
    struct ibv_mr *fresh = ibv_reg_mr(NULL, pages, MIB, 0);
    post(fresh, pages);
    return ibv_dereg_mr(old) | ibv_dereg_mr(fresh);
}

static bool trimmed(void)
{
    char *pages = fresh_pages();
    struct ibv_mr *region = ibv_reg_mr(NULL, pages, 2 * MIB, 0);
    replace(pages);
    post(region, pages + MIB);
    return ibv_dereg_mr(region);
}

static void limit_locked_memory(void)
{
    NEED(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){64 << 10, 64 << 10}) == 0);
}

/* As a cache that meets the limit, makes room and tries again. */
static bool retried(void)
{
    char *pages = fresh_pages();
    limit_locked_memory();
    mock_is_full = faulty;
    struct ibv_mr *region = ibv_reg_mr(NULL, pages, MIB, 0); /* mark: denied */
    mock_is_full = false;
    return ibv_dereg_mr(region ? region : ibv_reg_mr(NULL, pages, MIB, 0));
}

/* These would not fit the limit either, but that is not why they fail. */
static bool probes(void)
{
    limit_locked_memory();
    return ibv_reg_mr(NULL, NULL, SIZE_MAX, IBV_ACCESS_ON_DEMAND) ||
           ibv_reg_mr(NULL, fresh_pages(), MIB, IBV_ACCESS_REMOTE_ATOMIC);
}

MAIN(CASE(pinned), CASE(cycles), CASE(lazy_and_overlapping), CASE(trimmed), CASE(retried),
     CASE(probes))
