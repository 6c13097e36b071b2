#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "mock.h"

int is_copying[MOST_GPUS];

static const char *setting(const char *name) { return getenv(name) ? getenv(name) : ""; }

int gpu_count(void) { return (strlen(setting("MOCK_GPUS")) + 1) / (ADDRESS_LENGTH + 1); }

const char *gpu_address(int gpu) { return setting("MOCK_GPUS") + gpu * (ADDRESS_LENGTH + 1); }

int has_trait(const char *trait) { return strstr(setting("MOCK_TRAITS"), trait) != NULL; }

int is_faulty(const char *function) {
    const char *fault = setting("MOCK_FAULT");
    size_t length = strlen(function);
    if (strncmp(fault, function, length) || fault[length] != ':') return 0;
    printf("drivers print things, \xff and end no line");
    fflush(stdout);
    if (strstr(fault, ":crash")) raise(SIGABRT);
    while (strstr(fault, ":hang")) pause();
    return 1;
}

/* As a Vulkan loader, it finds no driver. */
static int vkCreateInstance(void) {
    enum { INCOMPATIBLE_DRIVER = -9 };
    is_faulty(__func__);
    return INCOMPATIBLE_DRIVER;
}

void *vkGetInstanceProcAddr(void *instance, const char *name) {
    return instance || strcmp(name, "vkCreateInstance") ? NULL : vkCreateInstance;
}
