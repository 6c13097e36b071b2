/* Runs Python from a shared library: the one that it is linked with, or else LIBPYTHON. */
#include <dlfcn.h>
#include <stdlib.h>

int main(int count, char **arguments)
{
    void *library = dlopen(getenv("LIBPYTHON"), RTLD_NOW | RTLD_GLOBAL);
    int (*python_main)(int, char **) = library ? dlsym(library, "Py_BytesMain") : NULL;
    return python_main ? python_main(count, arguments) : 2;
}
