/* Buffers with a block per rank, as the collectives take them. */
#ifndef BLOCKS_H
#define BLOCKS_H

#include "expect.h"

#define ALL (RANKS * COUNT)
#define RANK_SUM (RANKS * (RANKS - 1) / 2)

/* For the v and w variants: blocks out of order, with gaps, and none at the pointer itself. */
#define SPREAD_FIRST 2
#define SPREAD_END 20
static const Count block_counts[RANKS] = {COUNT, COUNT, COUNT};
static const Displacement spread[RANKS] = {9, SPREAD_END - COUNT, SPREAD_FIRST};
static const Displacement spread_bytes[RANKS] = {
    9 * sizeof(int), (SPREAD_END - COUNT) * sizeof(int), SPREAD_FIRST * sizeof(int)};

static inline int *spread_source(int value)
{
    return reads(filled(SPREAD_END, value) + SPREAD_FIRST, SPREAD_END - SPREAD_FIRST) -
           SPREAD_FIRST;
}

static inline int *spread_target(int value)
{
    return writes(filled(SPREAD_END, value) + SPREAD_FIRST, SPREAD_END - SPREAD_FIRST) -
           SPREAD_FIRST;
}

static inline int blocks_hold_their_rank(const int *buffer)
{
    for (int peer = 0; peer < RANKS; peer++)
        if (!all_equal(buffer + peer * COUNT, COUNT, peer))
            return 0;
    return 1;
}

static inline int spread_blocks_hold_their_rank(const int *buffer)
{
    for (int peer = 0; peer < RANKS; peer++)
        if (!all_equal(buffer + spread[peer], COUNT, peer))
            return 0;
    return 1;
}

#endif
