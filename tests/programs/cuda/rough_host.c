/* A correct program that takes away what the tracer lives on.
 *
 * Usage: rough_host CASE. Prints `CASE ok`, or exits with 2 if anything was not as it expects.
 */
#define _GNU_SOURCE
#include <cuda_runtime.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { PAGE = 4096, LENGTH = 16 * PAGE, DESCRIPTORS = 1024, ENOUGH_TO_GROW = 2000 };

static _Alignas(PAGE) char held[LENGTH], passing[LENGTH];
static void *device;
static sem_t progress;

static void require(bool condition, const char *what)
{
    if (!condition) {
        fprintf(stderr, "could not %s\n", what);
        exit(2);
    }
}

static void lifetimes(int count)
{
    for (int i = 0; i < count; i++) {
        require(cudaHostRegister(passing, LENGTH, 0) == cudaSuccess, "register");
        require(cudaMemcpy(device, held, LENGTH, cudaMemcpyHostToDevice) == cudaSuccess, "copy");
        require(cudaHostUnregister(passing) == cudaSuccess, "unregister");
    }
}

static void set_limit(int resource, rlim_t value)
{
    struct rlimit limit;
    require(getrlimit(resource, &limit) == 0, "read a limit");
    limit.rlim_cur = value;
    require(setrlimit(resource, &limit) == 0, "set a limit");
}

/* Every number that the tracer had now names the program's own file, which must stay empty.
 * The driver keeps its own, which are low. */
static void take_descriptors(rlim_t limit)
{
    struct stat status;
    set_limit(RLIMIT_NOFILE, limit);
    int own = open("own", O_RDWR | O_CREAT, 0600);
    for (int fd = DESCRIPTORS / 2; fd < DESCRIPTORS; fd++)
        require(dup2(own, fd) == fd, "take a descriptor");
    require(chdir("/") == 0, "change directory");
    lifetimes(ENOUGH_TO_GROW);
    for (int fd = DESCRIPTORS / 2; fd < DESCRIPTORS; fd++)
        require(fstat(fd, &status) == 0 && status.st_size == 0, "keep a file as it was");
}

static void reuse_descriptors(void)
{
    take_descriptors(2 * DESCRIPTORS);
}

static void exhaust_descriptors(void)
{
    take_descriptors(DESCRIPTORS);
}

/* The tracer's descriptors must look as closed as they would be without it. */
static void close_descriptors(void)
{
    for (int fd = DESCRIPTORS / 2; fd < DESCRIPTORS; fd++)
        require(close(fd) == -1 && errno == EBADF, "find a descriptor closed");
    lifetimes(ENOUGH_TO_GROW);
}

/* No wrapper is told which numbers go. */
static void close_descriptors_at_once(void)
{
    closefrom(DESCRIPTORS / 2);
    lifetimes(ENOUGH_TO_GROW);
}

/* Needs no memory that a limit on data counts, but the tracer notes it down. */
static void *map_page(void)
{
    errno = EDOM;
    void *page = mmap(NULL, 2 * PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(page != MAP_FAILED && errno == EDOM, "map and keep errno");
    return page;
}

static void exhaust_memory(void)
{
    set_limit(RLIMIT_DATA, PAGE);
    for (int i = 0; i < 40000; i++)
        map_page();
}

static void lower_file_size_limit(void)
{
    set_limit(RLIMIT_FSIZE, PAGE);
    lifetimes(ENOUGH_TO_GROW);
}

static void park(int signal)
{
    (void)signal;
    sem_post(&progress);
    for (;;)
        pause();
}

static void *map_forever(void *unused)
{
    sem_post(&progress);
    for (;;)
        munmap(map_page(), 2 * PAGE);
    return unused;
}

/* Parks threads at random places, as a garbage collector does, until one holds up the next call. */
static void park_threads(void)
{
    signal(SIGUSR1, park);
    sem_init(&progress, 0, 0);
    for (int attempt = 0; attempt < 500; attempt++) {
        pthread_t thread;
        time_t start = time(NULL);
        require(pthread_create(&thread, NULL, map_forever, NULL) == 0, "start a thread");
        sem_wait(&progress);
        usleep(1000);
        pthread_kill(thread, SIGUSR1);
        sem_wait(&progress);
        lifetimes(1);
        if (time(NULL) - start >= 5)
            return;
    }
}

static const struct {
    const char *name;
    void (*run)(void);
} cases[] = {
    {"reuse-descriptors", reuse_descriptors},
    {"close-descriptors", close_descriptors},
    {"close-descriptors-at-once", close_descriptors_at_once},
    {"exhaust-descriptors", exhaust_descriptors},
    {"exhaust-memory", exhaust_memory},
    {"lower-file-size-limit", lower_file_size_limit},
    {"park-threads", park_threads},
};

int main(int argc, char **argv)
{
    require(argc == 2, "understand the arguments");
    setbuf(stdout, NULL);
    require(cudaMalloc(&device, LENGTH) == cudaSuccess, "allocate");
    require(cudaHostRegister(held, LENGTH, 0) == cudaSuccess, "register");
    lifetimes(10);
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        if (!strcmp(argv[1], cases[i].name)) {
            cases[i].run();
            printf("%s ok\n", argv[1]);
        }
    }
}
