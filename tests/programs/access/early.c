/* Rank 0 touches a buffer before its transfer has ended, in the ways that real programs do. */
#define _GNU_SOURCE
#ifndef THREAD_LEVEL
#define THREAD_LEVEL MPI_THREAD_FUNNELED
#endif
#include "pending.h"

#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>

static MPI_Request request;

static bool scalar(void)
{
    if (rank == 1)
        return MPI_Barrier(WORLD) || MPI_Send(&(int){5}, 1, MPI_INT, peer, 0, WORLD);
    int count = 0;
    MPI_Irecv(&count, 1, MPI_INT, peer, 0, WORLD, &request); /* mark: scalar transfer */
    complete_unless_faulty(&request);
    int seen = *(volatile int *)&count; /* mark: scalar access */
    complete_if_faulty(&request);
    return seen != 5;
}

static bool reduction(void)
{
    int own = 1, sum = 0;
    if (rank == 1)
        MPI_Barrier(WORLD);
    MPI_Iallreduce(&own, &sum, 1, MPI_INT, MPI_SUM, WORLD, &request); /* mark: reduction transfer */
    if (rank == 1)
        return MPI_Wait(&request, NO_STATUS);
    complete_unless_faulty(&request);
    int seen = *(volatile int *)&sum; /* mark: reduction access */
    complete_if_faulty(&request);
    return seen != 2;
}

/* Receives into whole pages, and has `use` touch them. Each `use` gives a finding of its own. */
static bool receive_for(bool (*use)(char *buffer), int size)
{
    if (rank == 1)
        return send_late(size);
    char *buffer = new_pages(OLD);
    MPI_Irecv(buffer, BYTES(PAGES), &request); /* mark: receive */
    complete_unless_faulty(&request);
    bool is_wrong = use(buffer);
    complete_if_faulty(&request);
    return is_wrong;
}

/* The same for a send, which `use` overwrites. */
static bool send_for(bool (*use)(char *buffer))
{
    if (rank == 1)
        return arrives_late_and_wrong(PAGES, NEW);
    char *buffer = new_pages(NEW);
    MPI_Isend(buffer, BYTES(PAGES), &request); /* mark: send */
    complete_unless_faulty(&request);
    NEED(use(buffer));
    complete_if_faulty(&request);
    return false;
}

/* Each defines a case from the block that follows. */
#define ON_RECEIVE(name, size)                                                                     \
    static bool name##_use(char *buffer);                                                          \
    static bool name(void)                                                                         \
    {                                                                                              \
        return receive_for(name##_use, size);                                                      \
    }                                                                                              \
    static bool name##_use(char *buffer)
#define ON_SEND(name)                                                                              \
    static bool name##_use(char *buffer);                                                          \
    static bool name(void)                                                                         \
    {                                                                                              \
        return send_for(name##_use);                                                               \
    }                                                                                              \
    static bool name##_use(char *buffer)

static char copy[PAGES];

static int file_of_zeros(void)
{
    int file = memfd_create("zeros", 0);
    NEED(ftruncate(file, PAGES) == 0);
    return file;
}

static bool file_differs(int file)
{
    NEED(pread(file, copy, PAGES, 0) == PAGES);
    return differs(copy, PAGES, NEW);
}

ON_RECEIVE(in_a_loop, PAGES)
{
    volatile uint64_t *words = (uint64_t *)buffer;
    bool is_wrong = false;
    for (int i = 0; i < PAGES / 8; i++)
        is_wrong |= words[i] != pattern_word(NEW, i); /* mark: in_a_loop access */
    return is_wrong;
}

ON_RECEIVE(past_the_message, SMALL)
{
    uint64_t last = *(volatile uint64_t *)(buffer + PAGES - 8); /* mark: past_the_message access */
    return last != pattern_word(OLD, PAGES / 8 - 1);
}

ON_RECEIVE(by_memcpy, PAGES)
{
    memcpy(copy, buffer, PAGES); /* mark: by_memcpy access */
    return differs(copy, PAGES, NEW);
}

ON_RECEIVE(by_write, PAGES)
{
    int file = file_of_zeros();
    NEED(write(file, buffer, PAGES) == PAGES); /* mark: by_write access */
    return file_differs(file);
}

ON_RECEIVE(by_pwrite, PAGES)
{
    int file = file_of_zeros();
    NEED(pwrite(file, buffer, PAGES, 0) == PAGES); /* mark: by_pwrite access */
    return file_differs(file);
}

ON_RECEIVE(by_fwrite, PAGES)
{
    FILE *stream = fdopen(file_of_zeros(), "w");
    NEED(fwrite(buffer, 1, PAGES, stream) == PAGES); /* mark: by_fwrite access */
    return fflush(stream) || file_differs(fileno(stream));
}

ON_SEND(by_memset)
{
    memset(buffer, 0, PAGES); /* mark: by_memset access */
    return true;
}

ON_SEND(by_read)
{
    return read(file_of_zeros(), buffer, PAGES) == PAGES; /* mark: by_read access */
}

ON_SEND(by_pread)
{
    return pread(file_of_zeros(), buffer, PAGES, 0) == PAGES; /* mark: by_pread access */
}

ON_SEND(by_fread)
{
    FILE *stream = fdopen(file_of_zeros(), "r");
    return fread(buffer, 1, PAGES, stream) == PAGES; /* mark: by_fread access */
}

static void *load_in_thread(void *word)
{
    return (void *)*(volatile uint64_t *)word; /* mark: other_thread access */
}

static void *load_with_signals_blocked(void *word)
{
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, NULL);
    return (void *)*(volatile uint64_t *)word; /* mark: signals_blocked access */
}

static bool joins_wrong(pthread_t thread)
{
    void *seen;
    NEED(!pthread_join(thread, &seen));
    return (uint64_t)seen != pattern_word(NEW, 0);
}

ON_RECEIVE(other_thread, PAGES)
{
    pthread_t thread;
    NEED(!pthread_create(&thread, NULL, load_in_thread, buffer));
    return joins_wrong(thread);
}

ON_RECEIVE(signals_blocked, PAGES)
{
    pthread_t thread;
    NEED(!pthread_create(&thread, NULL, load_with_signals_blocked, buffer));
    return joins_wrong(thread);
}

static pthread_barrier_t turn;

static void *load_in_turn(void *word)
{
    pthread_barrier_wait(&turn);
    return (void *)*(volatile uint64_t *)word; /* mark: older_thread access */
}

/* As in a pool, the thread is there before the transfer. */
static bool older_thread(void)
{
    if (rank == 1)
        return send_late(8);
    uint64_t word = 0;
    pthread_t thread;
    pthread_barrier_init(&turn, NULL, 2);
    NEED(!pthread_create(&thread, NULL, load_in_turn, &word));
    MPI_Irecv(&word, BYTES(8), &request); /* mark: older_thread transfer */
    complete_unless_faulty(&request);
    pthread_barrier_wait(&turn);
    bool is_wrong = joins_wrong(thread);
    complete_if_faulty(&request);
    return is_wrong;
}

/* It never ends unless the data reaches the program's own buffer before the wait. */
static bool spin_on_a_flag(void)
{
    if (rank == 1)
        return send_late(8);
    volatile uint64_t flag = 0;
    int has_message;
    MPI_Irecv((void *)&flag, BYTES(8), &request); /* mark: spin_on_a_flag transfer */
    MPI_Barrier(WORLD);
    if (!faulty)
        MPI_Wait(&request, NO_STATUS);
    while (!flag) /* mark: spin_on_a_flag access */
        MPI_Iprobe(peer, 99, WORLD, &has_message, NO_STATUS);
    MPI_Wait(&request, NO_STATUS);
    return flag != pattern_word(NEW, 0);
}

static bool file_read(void)
{
    if (rank == 1)
        return false;
    char *buffer = new_pages(NEW);
    MPI_File file;
    int mode = MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE;
    NEED(!MPI_File_open(MPI_COMM_SELF, "early.dat", mode, MPI_INFO_NULL, &file));
    MPI_File_write_at(file, 0, buffer, PAGES, MPI_BYTE, NO_STATUS);
    MPI_File_iread_at(file, 0, buffer, PAGES, MPI_BYTE, &request); /* mark: file_read transfer */
    if (!faulty)
        MPI_Wait(&request, NO_STATUS);
    uint64_t seen = *(volatile uint64_t *)buffer; /* mark: file_read access */
    MPI_Wait(&request, NO_STATUS);
    MPI_File_close(&file);
    return seen != pattern_word(NEW, 0);
}

MAIN(CASE(scalar), CASE(reduction), CASE(in_a_loop), CASE(past_the_message), CASE(by_memcpy),
     CASE(by_write), CASE(by_pwrite), CASE(by_fwrite), CASE(by_memset), CASE(by_read),
     CASE(by_pread), CASE(by_fread), CASE(other_thread), CASE(signals_blocked), CASE(older_thread),
     CASE(spin_on_a_flag), CASE(file_read))
