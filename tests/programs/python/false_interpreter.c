/* Claims to be CPython VERSION, and hands out thread states that lead nowhere good. */
#include <cuda_runtime.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { PAGE = 4096, WORDS = PAGE / sizeof(uintptr_t), ROUNDS = 500 };

char PyCode_Type[8], PyUnicode_Type[8], PyBytes_Type[8];
static uintptr_t *state;
static int times_asked;

const char *Py_GetVersion(void)
{
    return VERSION " (main)";
}

int Py_IsInitialized(void)
{
    return 1;
}

void *PyGILState_GetThisThreadState(void)
{
    times_asked++;
    return state;
}

/* Mostly pointers into the page itself, which make loops and now and then a whole object. */
static uintptr_t plausible_word(void)
{
    uintptr_t others[] = {(uintptr_t)PyCode_Type, (uintptr_t)PyUnicode_Type,
                          (uintptr_t)PyBytes_Type, (uintptr_t)(state + WORDS),
                          UINTPTR_MAX, 0x64, 2, 0};
    return rand() % 2 ? (uintptr_t)(state + rand() % WORDS) : others[rand() % 8];
}

int main(void)
{
    state = mmap(NULL, 2 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (state == MAP_FAILED || mprotect(state + WORDS, PAGE, PROT_NONE))
        return 2;
    for (int round = 0; round < ROUNDS; round++) {
        for (size_t word = 0; word < WORDS; word++)
            state[word] = plausible_word();
        void *block;
        if (cudaMallocHost(&block, PAGE) || cudaFreeHost(block))
            return 2;
    }
    puts(times_asked ? "asked" : "not asked");
    return 0;
}
