/* What the kernel monitor must hear, must not take for a release, and must not break.
 *
 *   monitored CASE
 *
 * One rank transfers buffers to itself. It prints `CASE ok`, or exits with 2.
 */
#define _GNU_SOURCE
#include "pages.h"

#include <cuda.h>
#include <dirent.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <pthread.h>
#include <stdbool.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PAGE = 4096, LENGTH = 64 * PAGE, MANY = 200, SHARED = MAP_SHARED | MAP_ANONYMOUS };

static char *send_bytes(char *buffer, int length)
{
    static char *target;
    target = target ?: map_at(address_for_case(0), 4 * LENGTH);
    MPI_Sendrecv(buffer, length, MPI_BYTE, 0, 0, target, length, MPI_BYTE, 0, 0, MPI_COMM_SELF,
                 MPI_STATUS_IGNORE);
    return buffer;
}

static char *sent(char *buffer)
{
    return send_bytes(buffer, LENGTH);
}

static char *fresh(int number)
{
    return map_at(address_for_case(1 + number), LENGTH);
}

static char *mapped(int protection, int flags, int fd)
{
    char *buffer = mmap(NULL, LENGTH, protection, flags, fd, 0);
    NEED(buffer != MAP_FAILED);
    return buffer;
}

static int new_file(void)
{
    int fd = open("data", O_RDWR | O_CREAT, 0600);
    NEED(pwrite(fd, "x", 1, LENGTH - 1) == 1 && fsync(fd) == 0);
    return fd;
}

static void raw_advise(char *start, long length, int advice)
{
    NEED(raw_syscall(SYS_madvise, start, length, advice, 0, 0) == 0); /* mark: instruction */
}

static bool is_watched(const char *address)
{
    FILE *file = fopen("/proc/self/smaps", "r");
    bool is_inside = false, has_flag = false;
    unsigned long start, end;
    for (char line[512]; fgets(line, sizeof line, file);)
        if (sscanf(line, "%lx-%lx ", &start, &end) == 2)
            is_inside = start <= (size_t)address && (size_t)address < end;
        else if (is_inside && !strncmp(line, "VmFlags", 7))
            has_flag = strstr(line, " uw");
    fclose(file);
    return has_flag;
}

/* Releases that leave a buffer of zeros as it was. */

static void discard_and_send(char *buffer)
{
    raw_advise(buffer + 8 * PAGE, PAGE, MADV_DONTNEED);
    sent(buffer);
}

static void middle(void)
{
    discard_and_send(sent(fresh(0)));
}

static void arena(void)
{
    discard_and_send(send_bytes(map_at(address_for_case(1), 3 * LENGTH), 3 * LENGTH) + LENGTH);
}

static void one_of_many(void)
{
    char *buffer = sent(fresh(0));
    for (int i = 1; i < MANY; i++)
        sent(fresh(i));
    discard_and_send(buffer);
}

static void static_array(void)
{
    static _Alignas(PAGE) char array[2 * LENGTH];
    discard_and_send(sent(array + LENGTH));
}

static void small_message(void)
{
    char *buffer = send_bytes(fresh(0), 3000);
    raw_advise(buffer, PAGE, MADV_DONTNEED);
    send_bytes(buffer, 3000);
}

static void *discard(void *buffer)
{
    raw_advise(buffer, LENGTH, MADV_DONTNEED);
    return NULL;
}

static void other_thread(void)
{
    char *buffer = sent(fresh(0));
    pthread_t thread;
    NEED(!pthread_create(&thread, NULL, discard, buffer) && !pthread_join(thread, NULL));
    sent(buffer);
}

static void moved_away(void)
{
    char *buffer = sent(fresh(0)), *target = address_for_case(2);
    NEED(raw_syscall(SYS_mremap, buffer, LENGTH, LENGTH, MREMAP_MAYMOVE | MREMAP_FIXED,
                     (long)target) == (long)target);
    sent(fresh(0));
}

static void shared_removed(void)
{
    char *buffer = sent(mapped(READ_WRITE, SHARED, -1));
    raw_advise(buffer, LENGTH, MADV_REMOVE);
    sent(buffer);
}

static void released_twice(void)
{
    NEED(munmap(sent(fresh(0)), LENGTH) == 0);
    middle();
}

static void syscall_function(void)
{
    char *buffer = sent(fresh(0));
    NEED(syscall(SYS_madvise, buffer + PAGE, PAGE, MADV_DONTNEED) == 0); /* mark: function */
    sent(buffer);
}

/* The kernel reports neither of these, so they are left to a witness. */

static void raw_hole(void)
{
    int fd = memfd_create("buffer", 0);
    NEED(ftruncate(fd, LENGTH) == 0);
    char *buffer = sent(memset(mapped(READ_WRITE, MAP_SHARED, fd), 1, LENGTH));
    NEED(raw_syscall(SYS_fallocate, (void *)(long)fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0,
                     LENGTH, 0) == 0);
    sent(buffer);
}

static void refill_and_send(char *buffer)
{
    raw_advise(buffer, LENGTH, MADV_DONTNEED);
    sent(memset(buffer, 2, LENGTH));
}

static void private_file(void)
{
    refill_and_send(sent(memset(mapped(READ_WRITE, MAP_PRIVATE, new_file()), 1, LENGTH)));
}

static void whole(void)
{
    refill_and_send(sent(memset(fresh(0), 1, LENGTH)));
}

/* What is no release. */

static void lazily_freed(void)
{
    char *buffer = sent(memset(fresh(0), 1, LENGTH));
    raw_advise(buffer, LENGTH, MADV_FREE);
    NEED(madvise(buffer, LENGTH, MADV_FREE) == 0);
    sent(memset(buffer, 2, LENGTH));
}

static void shared_discarded(void)
{
    char *buffer = sent(memset(mapped(READ_WRITE, SHARED, -1), 1, LENGTH));
    NEED(madvise(buffer, LENGTH, MADV_DONTNEED) == 0);
    discard_and_send(buffer);
}

static void after_fork(pid_t (*fork_by)(void))
{
    char *buffer = sent(memset(fresh(0), 1, LENGTH));
    int status;
    pid_t child = fork_by();
    if (child == 0)
        _exit(raw_syscall(SYS_munmap, buffer, LENGTH, 0, 0, 0));
    sent(memset(buffer, 2, LENGTH));
    NEED(waitpid(child, &status, 0) == child && status == 0);
}

static void forked(void)
{
    after_fork(fork);
}

static void forked_without_handlers(void)
{
    after_fork(_Fork);
}

static void file_made_writable(void)
{
    char *buffer = sent(mapped(PROT_READ, MAP_PRIVATE, new_file()));
    NEED(mprotect(buffer, LENGTH, READ_WRITE) == 0);
    sent(memset(buffer, 2, LENGTH));
}

static void read_into(void)
{
    char *buffer = sent(fresh(0));
    NEED(pread(new_file(), buffer, LENGTH, 0) == LENGTH && buffer[LENGTH - 1] == 'x');
    sent(buffer);
}

static void heap_churn(void)
{
    for (int i = 0; i < 50; i++) {
        char *block = sent(calloc(LENGTH, 1));
        NEED((block = realloc(block, (2 + i % 3) * LENGTH)));
        free(sent(block));
    }
}

static char *early_file;

static void file_stays_clean(void)
{
    struct stat before, after;
    NEED(stat("data", &before) == 0 && usleep(20000) == 0);
    sent(sent(early_file));
    NEED(stat("data", &after) == 0 && !memcmp(&before.st_mtim, &after.st_mtim, sizeof after.st_mtim));
}

/* Calls of mremap that work without pinwatch. */

static void grow(char *buffer, long length, int flags)
{
    memset(buffer, 7, length);
    errno = EDOM;
    char *grown = mremap(buffer, length, 2 * length, flags, address_for_case(9));
    NEED(grown != MAP_FAILED && errno == EDOM && grown[0] == 7 && grown[length - 1] == 7);
    NEED(grown[2 * length - 1] == 0 && (grown == buffer) == (flags == 0));
}

static void grown_after_partial_send(void)
{
    grow(sent(map_at(address_for_case(1), 3 * LENGTH) + LENGTH) - LENGTH, 3 * LENGTH, 0);
}

static void grown_after_mprotect(void)
{
    int ways[] = {0, MREMAP_MAYMOVE, MREMAP_MAYMOVE | MREMAP_FIXED};
    for (int i = 0; i < 3; i++) {
        char *buffer = address_for_case(1 + i);
        long reserved = (i ? 3 : 2) * LENGTH;
        NEED(mmap(buffer, reserved, PROT_NONE, ANONYMOUS, -1, 0) == buffer);
        NEED(mprotect(buffer, LENGTH, READ_WRITE) == 0);
        NEED(mprotect(sent(memset(buffer, 1, LENGTH)) + LENGTH, LENGTH, READ_WRITE) == 0);
        grow(buffer, 2 * LENGTH, ways[i]);
    }
}

static void grown_after_overlay(void)
{
    char *buffer = sent(memset(fresh(0), 1, LENGTH));
    NEED(mmap(buffer + PAGE, PAGE, READ_WRITE, ANONYMOUS | MAP_FIXED, -1, 0) == buffer + PAGE);
    grow(buffer, LENGTH, MREMAP_MAYMOVE | MREMAP_FIXED);
}

/* Others that need the mappings out of the monitor. A witness still finds the release after that. */

static int own_monitor = -1;

static void open_own_monitor(void)
{
    struct uffdio_api api = {.api = UFFD_API};
    own_monitor = raw_syscall(SYS_userfaultfd, (void *)UFFD_USER_MODE_ONLY, 0, 0, 0, 0);
    NEED(ioctl(own_monitor, UFFDIO_API, &api) == 0);
}

static void own_userfaultfd(void)
{
    char *buffer = sent(memset(fresh(0), 1, LENGTH));
    struct uffdio_register range = {{(size_t)buffer, LENGTH}, UFFDIO_REGISTER_MODE_WP, 0};
    if (own_monitor < 0) {
        NEED(is_watched(buffer));
        open_own_monitor();
    }
    NEED(ioctl(own_monitor, UFFDIO_REGISTER, &range) == 0);
    refill_and_send(sent(buffer));
}

static void gpu_starts(void)
{
    char *buffer = sent(memset(fresh(0), 1, LENGTH));
    NEED(cuInit(0) == CUDA_SUCCESS);
    bool must_be_out = getenv("STANDIN_PAGEABLE_ACCESS");
    NEED(is_watched(buffer) != must_be_out && is_watched(sent(fresh(1))) != must_be_out);
    refill_and_send(buffer);
}

static void descriptors_closed(void)
{
    char *buffer = sent(memset(fresh(0), 1, LENGTH));
    closefrom(512);
    raw_advise(buffer, LENGTH, MADV_DONTNEED);
    open_own_monitor();
    NEED(!is_watched(sent(buffer)));
}

static pid_t first_reader(void)
{
    DIR *tasks = opendir("/proc/self/task");
    for (struct dirent *task; (task = readdir(tasks));) {
        char path[300], name[16] = "";
        sprintf(path, "/proc/self/task/%s/comm", task->d_name);
        if (read(open(path, O_RDONLY), name, 15) > 0 && !strcmp(name, "pinwatch\n"))
            return atoi(task->d_name);
    }
    return 0;
}

/* As a debugger may, a child stops one thread and lets the others run. */
static void reader_stopped(void)
{
    char *buffer = sent(fresh(0)), byte = 0;
    int stopped[2], done[2];
    pid_t reader = first_reader();
    NEED(reader && !pipe(stopped) && !pipe(done));
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    if (fork() == 0) {
        byte = !ptrace(PTRACE_SEIZE, reader, 0, 0) && !ptrace(PTRACE_INTERRUPT, reader, 0, 0) &&
               waitpid(reader, NULL, __WALL) == reader;
        _exit(write(stopped[1], &byte, 1) + read(done[0], &byte, 1));
    }
    NEED(read(stopped[0], &byte, 1) == 1 && byte);
    discard_and_send(buffer);
    NEED(write(done[1], &byte, 1) == 1 && wait(NULL) > 0);
}

static void flooded(void)
{
    char *buffer = sent(fresh(0));
    for (int i = 0; i < 9000; i++)
        raw_advise(buffer, PAGE, MADV_FREE);
    discard_and_send(buffer);
}

#define CASE(name) {#name, name}

static const struct {
    const char *name;
    void (*run)(void);
} cases[] = {
    CASE(middle), CASE(arena), CASE(one_of_many), CASE(static_array), CASE(small_message),
    CASE(other_thread), CASE(moved_away), CASE(shared_removed), CASE(released_twice),
    CASE(syscall_function), CASE(raw_hole), CASE(private_file), CASE(whole), CASE(lazily_freed),
    CASE(shared_discarded), CASE(forked), CASE(forked_without_handlers), CASE(file_made_writable),
    CASE(read_into), CASE(heap_churn), CASE(file_stays_clean), CASE(grown_after_partial_send),
    CASE(grown_after_mprotect), CASE(grown_after_overlay), CASE(own_userfaultfd), CASE(gpu_starts),
    CASE(descriptors_closed), CASE(reader_stopped), CASE(flooded),
    {"own_userfaultfd_first", own_userfaultfd}, {"gpu_first", gpu_starts},
};

int main(int argc, char **argv)
{
    NEED(argc == 2);
    if (!strcmp(argv[1], "own_userfaultfd_first"))
        open_own_monitor();
    if (!strcmp(argv[1], "gpu_first"))
        cuInit(0);
    if (!strcmp(argv[1], "file_stays_clean"))
        early_file = mapped(READ_WRITE, MAP_SHARED, new_file());
    MPI_Init(&argc, &argv);
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        if (!strcmp(argv[1], cases[i].name)) {
            cases[i].run();
            printf("%s ok\n", argv[1]);
        }
    MPI_Finalize();
    return 0;
}
