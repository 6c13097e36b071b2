/* loader LIBRARY FUNCTION...: loads each library locally, calls its function and unloads it.
 * The word "hold" in place of a function leaves the library loaded. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

int main(int argc, char **argv)
{
    /* Libraries that MPI is optional for decide like this whether to call it. */
    extern int MPI_Init(int *, char ***) __attribute__((weak));
    if (MPI_Init || dlsym(RTLD_DEFAULT, "MPI_Init") || dlsym(dlopen(NULL, RTLD_NOW), "cuInit"))
        return fprintf(stderr, "found a function that no library has\n");

    for (int i = 1; i + 1 < argc; i += 2) {
        void *library = dlopen(argv[i], RTLD_NOW | RTLD_LOCAL);
        if (library && strcmp(argv[i + 1], "hold") == 0)
            continue;
        void (*function)(void) = library ? dlsym(library, argv[i + 1]) : NULL;
        if (!function)
            return fprintf(stderr, "%s\n", dlerror()), 1;
        function();
        dlclose(library);
    }
    return 0;
}
