/* Does a transfer use a stale registration after its buffer was released by a given route?
 *
 *   mpirun -n 2 ./release_routes send:raw-munmap recv:munmap ...
 *
 * For each case rank 0 allocates a buffer, transfers one pattern through it, releases it,
 * gets the same address back and transfers another. In "send" cases that buffer is the
 * source, in "recv" cases the destination. Rank 1 uses one permanent buffer.
 *
 * Rank 0 prints "CASE at ADDRESS", and whoever receives prints "CASE ok" or "CASE CORRUPT".
 * Corruption is a result, so the exit status is 0 unless a case could not be set up (2) or
 * hung (3). The "deepbind" route needs deepbind_plugin.so on the library path.
 */
#define _GNU_SOURCE
#include "pages.h"
#include "pattern.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <malloc.h>
#include <signal.h>
#include <sys/shm.h>
#include <unistd.h>

#define SIZE MIB /* large enough for every stack's rendezvous protocol */
#define ABOVE_MMAP_THRESHOLD (64 * MIB)
#define HEAP_HOLE (8 * MIB)
#define HEAP_BLOCK (2 * HEAP_HOLE)
#define GLIBC_DEFAULT_MMAP_MAX 65536
#define HANG_SECONDS 120

static int memfd;
static const char *current_case;

/* Allocators. No two cases share an address, since no final buffer is ever released. */

static void *get_anonymous(void *at)
{
    return map_at(at, SIZE);
}

static void *get_malloc(void *at)
{
    (void)at;
    return malloc(ABOVE_MMAP_THRESHOLD);
}

static void *get_shm(void *at)
{
    int id = shmget(IPC_PRIVATE, SIZE, 0600);
    NEED(shmat(id, at, 0) == at);
    shmctl(id, IPC_RMID, NULL);
    return at;
}

static void *get_memfd(void *at)
{
    memfd = memfd_create("release_routes", 0);
    NEED(ftruncate(memfd, SIZE) == 0);
    NEED(mmap(at, SIZE, READ_WRITE, MAP_SHARED, memfd, 0) == at);
    return at;
}

static void *malloc_in_heap(size_t size)
{
    mallopt(M_MMAP_MAX, 0);
    void *block = malloc(size);
    mallopt(M_MMAP_MAX, GLIBC_DEFAULT_MMAP_MAX);
    return block;
}

/* Leaves a hole for the MPI library's own mallocs, which would otherwise land above the
 * buffer and stop the heap from shrinking. The fence keeps the hole away from the top. */
static void open_heap_hole(void)
{
    void *volatile hole = malloc_in_heap(HEAP_HOLE);
    void *volatile fence = malloc_in_heap(HEAP_BLOCK);
    NEED(hole && fence);
    free(hole);
}

static void *get_heap_top(void *at)
{
    (void)at;
    open_heap_hole();
    return malloc_in_heap(HEAP_BLOCK);
}

static void *get_break(void *at)
{
    (void)at;
    open_heap_hole();
    sbrk(-(uintptr_t)sbrk(0) % getpagesize());
    return sbrk(SIZE);
}

/* Routes: each releases the buffer's pages and leaves usable memory at the same address. */

static void by_pool(void *buffer)
{
    (void)buffer;
}

static void by_munmap(void *buffer)
{
    NEED(munmap(buffer, SIZE) == 0);
    get_anonymous(buffer);
}

static void by_free(void *buffer)
{
    volatile uintptr_t address = (uintptr_t)buffer;
    free(buffer);
    NEED((uintptr_t)get_malloc(NULL) == address);
}

static void by_syscall_munmap(void *buffer)
{
    NEED(syscall(SYS_munmap, buffer, SIZE) == 0);
    get_anonymous(buffer);
}

static void by_raw_munmap(void *buffer)
{
    raw_unmap(buffer, SIZE);
    get_anonymous(buffer);
}

static void by_fixed(void *buffer)
{
    NEED(mmap(buffer, SIZE, PROT_NONE, ANONYMOUS | MAP_FIXED, -1, 0) == buffer);
    NEED(mmap(buffer, SIZE, READ_WRITE, ANONYMOUS | MAP_FIXED, -1, 0) == buffer);
}

static void by_raw_fixed(void *buffer)
{
    const int flags = ANONYMOUS | MAP_FIXED;
    NEED(raw_syscall(SYS_mmap, buffer, SIZE, PROT_NONE, flags, -1) == (long)buffer);
    NEED(raw_syscall(SYS_mmap, buffer, SIZE, READ_WRITE, flags, -1) == (long)buffer);
}

static void by_madvise(void *buffer)
{
    NEED(madvise(buffer, SIZE, MADV_DONTNEED) == 0);
}

static void by_raw_madvise(void *buffer)
{
    NEED(raw_syscall(SYS_madvise, buffer, SIZE, MADV_DONTNEED, 0, 0) == 0);
}

/* Growing into an occupied neighbour forces the pages to move elsewhere. */
static void by_mremap(void *buffer)
{
    get_anonymous((char *)buffer + SIZE);
    NEED(mremap(buffer, SIZE, 2 * SIZE, MREMAP_MAYMOVE) != MAP_FAILED);
    get_anonymous(buffer);
}

static void by_shmdt(void *buffer)
{
    NEED(shmdt(buffer) == 0);
    get_shm(buffer);
}

static void by_punch(void *buffer)
{
    (void)buffer;
    const int punch_hole = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;
    NEED(fallocate(memfd, punch_hole, 0, SIZE) == 0); /* mark: punch */
}

static void by_ftruncate(void *buffer)
{
    (void)buffer;
    NEED(ftruncate(memfd, 0) == 0); /* mark: ftruncate */
    NEED(ftruncate(memfd, SIZE) == 0);
}

static void by_deepbind(void *buffer)
{
    void *plugin = dlopen("deepbind_plugin.so", RTLD_NOW | RTLD_DEEPBIND);
    NEED(plugin);
    int (*plugin_unmap)(void *, size_t) = dlsym(plugin, "plugin_unmap");
    NEED(plugin_unmap(buffer, SIZE) == 0);
    get_anonymous(buffer);
}

/* glibc keeps 128 KiB of padding, so the buffer's first pages survive: a partial release. */
static void by_trim(void *buffer)
{
    volatile uintptr_t address = (uintptr_t)buffer;
    free(buffer);
    NEED((uintptr_t)sbrk(0) < address + SIZE / 2);
    NEED((uintptr_t)malloc_in_heap(HEAP_BLOCK) == address);
}

/* The break ends up where it was, so libc's copy of it stays true. */
static void by_raw_trim(void *buffer)
{
    char *end = (char *)buffer + SIZE;
    NEED(sbrk(0) == end);
    NEED(raw_syscall(SYS_brk, buffer, 0, 0, 0, 0) == (long)buffer);
    NEED(raw_syscall(SYS_brk, end, 0, 0, 0, 0) == (long)end);
}

static const struct route {
    const char *name;
    void *(*allocate)(void *at);
    void (*recycle)(void *buffer);
} routes[] = {
    {"pool", get_anonymous, by_pool},
    {"munmap", get_anonymous, by_munmap},
    {"free", get_malloc, by_free},
    {"syscall-munmap", get_anonymous, by_syscall_munmap},
    {"raw-munmap", get_anonymous, by_raw_munmap},
    {"fixed", get_anonymous, by_fixed},
    {"raw-fixed", get_anonymous, by_raw_fixed},
    {"madvise", get_anonymous, by_madvise},
    {"raw-madvise", get_anonymous, by_raw_madvise},
    {"mremap", get_anonymous, by_mremap},
    {"shmdt", get_shm, by_shmdt},
    {"punch", get_memfd, by_punch},
    {"ftruncate", get_memfd, by_ftruncate},
    {"deepbind", get_anonymous, by_deepbind},
    {"trim", get_heap_top, by_trim},
    {"raw-trim", get_break, by_raw_trim},
};

static const struct route *find_route(const char *name)
{
    for (size_t i = 0; i < sizeof routes / sizeof *routes; i++)
        if (strcmp(routes[i].name, name) == 0)
            return &routes[i];
    return NULL;
}

/* Returns, on the receiver, the number of wrong words. */
static long transfer(void *buffer, int rank, int sender, unsigned pattern)
{
    long wrong = 0;
    if (rank == sender) {
        fill_pattern(buffer, SIZE, pattern);
        MPI_Send(buffer, SIZE, MPI_BYTE, !rank, 0, MPI_COMM_WORLD); /* mark: send */
    } else {
        memset(buffer, 0, SIZE);
        MPI_Status status;
        MPI_Recv(buffer, SIZE, MPI_BYTE, !rank, 0, MPI_COMM_WORLD, &status); /* mark: recv */
        wrong = count_wrong_words(buffer, SIZE, pattern);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    return wrong;
}

static void run_case(int number, int rank, void *permanent)
{
    NEED(strncmp(current_case, "send:", 5) == 0 || strncmp(current_case, "recv:", 5) == 0);
    int sender = current_case[0] == 's' ? 0 : 1;
    const struct route *route = find_route(current_case + 5);
    NEED(route);

    void *buffer = permanent;
    if (rank == 0) {
        buffer = route->allocate(address_for_case(number));
        printf("%s at %p\n", current_case, buffer);
    }
    NEED(transfer(buffer, rank, sender, 2 * number) == 0);
    if (rank == 0)
        route->recycle(buffer);
    long wrong = transfer(buffer, rank, sender, 2 * number + 1);
    if (rank != sender)
        printf("%s %s\n", current_case, wrong ? "CORRUPT" : "ok");
}

static void report_hang(int signal)
{
    (void)signal;
    dprintf(STDOUT_FILENO, "%s hang\n", current_case);
    _exit(3);
}

int main(int argc, char **argv)
{
    static uint64_t permanent[SIZE / sizeof(uint64_t)];
    int rank, ranks;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    NEED(ranks == 2);
    /* MPICH leaves stdout unbuffered, and the ranks' lines must not interleave. */
    static char line[BUFSIZ];
    setvbuf(stdout, line, _IOLBF, sizeof line);

    transfer(permanent, rank, 0, 1); /* connects before the first case */
    signal(SIGALRM, report_hang);
    for (int number = 1; number < argc; number++) {
        current_case = argv[number];
        alarm(HANG_SECONDS);
        run_case(number, rank, permanent);
    }
    alarm(0);
    MPI_Finalize();
    return 0;
}
