/* Numbered data patterns, by which a receiver tells new data from old. */
#ifndef PATTERN_H
#define PATTERN_H

#include <stddef.h>
#include <stdint.h>

static inline uint64_t pattern_word(unsigned pattern, size_t index)
{
    return (uint64_t)pattern << 32 | index;
}

static inline void fill_pattern(void *buffer, size_t size, unsigned pattern)
{
    uint64_t *words = (uint64_t *)buffer;
    for (size_t i = 0; i < size / sizeof *words; i++)
        words[i] = pattern_word(pattern, i);
}

static inline long count_wrong_words(const void *buffer, size_t size, unsigned pattern)
{
    const uint64_t *words = (const uint64_t *)buffer;
    long wrong = 0;
    for (size_t i = 0; i < size / sizeof *words; i++)
        wrong += words[i] != pattern_word(pattern, i);
    return wrong;
}

#endif
