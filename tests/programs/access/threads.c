/* Correct programs with several threads. */
#define THREAD_LEVEL MPI_THREAD_MULTIPLE
#include "pending.h"

#include <pthread.h>
#include <signal.h>

enum { THREADS = 3, ROUNDS = 40, SHARE = PAGES / 4 + 8 };

static bool is_wrong_in_thread(void *(*function)(void *), void *argument)
{
    pthread_t thread;
    void *is_wrong;
    NEED(!pthread_create(&thread, NULL, function, argument) && !pthread_join(thread, &is_wrong));
    return is_wrong;
}

static char *shares;

/* With itself, so that no thread spins for one that has no core. */
static void *exchange(void *number)
{
    int tag = (intptr_t)number;
    char *in = shares + tag * SHARE, *out = new_pages(OLD);
    intptr_t is_wrong = false;
    for (int round = 0; round < ROUNDS; round++) {
        int size = round % 2 ? SHARE : 8;
        MPI_Request requests[2];
        fill_pattern(out, size, 100 * tag + round);
        MPI_Irecv(in, size, MPI_BYTE, rank, tag, WORLD, &requests[0]);
        MPI_Isend(out, size, MPI_BYTE, rank, tag, WORLD, &requests[1]);
        wait_for_all(2, requests);
        is_wrong |= differs(in, size, 100 * tag + round);
    }
    return (void *)is_wrong;
}

static bool side_by_side(void)
{
    pthread_t threads[THREADS];
    bool is_wrong = false;
    shares = new_pages(OLD);
    for (intptr_t i = 0; i < THREADS; i++)
        NEED(!pthread_create(&threads[i], NULL, exchange, (void *)i));
    for (int i = 0; i < THREADS; i++) {
        void *outcome;
        NEED(!pthread_join(threads[i], &outcome));
        is_wrong |= outcome != NULL;
    }
    return is_wrong;
}

static struct {
    _Alignas(64) char name[8];
    uint64_t word;
    char *pages;
    MPI_Request requests[2];
} posted = {.name = "posted"};

static void *post(void *unused)
{
    posted.word = 0;
    posted.pages = new_pages(OLD);
    MPI_Irecv(posted.pages, BYTES(PAGES), &posted.requests[0]);
    MPI_Irecv(&posted.word, BYTES(8), &posted.requests[1]);
    return unused;
}

static void *complete(void *unused __attribute__((unused)))
{
    answer_and_wait(PAGES, &posted.requests[0]);
    answer_and_wait(8, &posted.requests[1]);
    return (void *)(intptr_t)(differs(posted.pages, PAGES, NEW) || differs(&posted.word, 8, NEW));
}

static bool waited_by_another(void)
{
    post(NULL);
    return is_wrong_in_thread(complete, NULL) || differs(&posted.word, 8, NEW);
}

static bool posted_by_one_that_ended(void)
{
    return is_wrong_in_thread(post, NULL) || complete(NULL);
}

/* strlen runs on into the small buffer. No signal may be left waiting, and the mask must hold. */
static void *work_with_signals_blocked(void *unused __attribute__((unused)))
{
    sigset_t all, old, blocked, waiting;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &old);
    bool is_wrong = strlen(posted.name) != 6 || complete(NULL);
    sigpending(&waiting);
    pthread_sigmask(SIG_SETMASK, &old, &blocked);
    is_wrong |= sigismember(&waiting, SIGTRAP);
    is_wrong |= !sigismember(&blocked, SIGSEGV) || !sigismember(&blocked, SIGTRAP);
    return (void *)(intptr_t)is_wrong;
}

static bool signals_blocked(void)
{
    post(NULL);
    return is_wrong_in_thread(work_with_signals_blocked, NULL);
}

MAIN(CASE(side_by_side), CASE(waited_by_another), CASE(posted_by_one_that_ended),
     CASE(signals_blocked))
