/* A program with its own handlers for SIGSEGV and SIGTRAP, which reads two receives too early.
 *
 *   handlers before|after|pending signal|sigaction|once
 *
 * The first word says when it installs them: before MPI_Init, after it, or with the receives
 * pending. They must get the program's own signals as they asked, and no others.
 */
#include "pending.h"

#include <signal.h>
#include <sys/mman.h>

static const int signals[] = {SIGSEGV, SIGTRAP};
static const char *how;
static char *guard_page, alternate_stack[PAGES];
static volatile sig_atomic_t calls[NSIG];

static bool is(const char *word, const char *other)
{
    return !strcmp(word, other);
}

static void plain_handler(int number)
{
    NEED(++calls[number] == 1);
    NEED(mprotect(guard_page, PAGES, PROT_READ | PROT_WRITE) == 0);
}

static void detailed_handler(int number, siginfo_t *details, void *context)
{
    sigset_t blocked;
    sigprocmask(SIG_BLOCK, NULL, &blocked);
    NEED(sigismember(&blocked, SIGUSR1) && !sigismember(&blocked, SIGUSR2));
    NEED(sigismember(&blocked, number));
    NEED((uintptr_t)&blocked - (uintptr_t)alternate_stack < sizeof alternate_stack);
    NEED(context && details->si_signo == number);
    NEED(number != SIGSEGV || details->si_addr == guard_page + 1);
    plain_handler(number);
}

static void install(void)
{
    struct sigaction action = {.sa_sigaction = detailed_handler};
    action.sa_flags = SA_SIGINFO | SA_ONSTACK | (is(how, "once") ? SA_RESETHAND : 0);
    sigaddset(&action.sa_mask, SIGUSR1);
    NEED(!sigaltstack(&(stack_t){.ss_sp = alternate_stack, .ss_size = PAGES}, NULL));
    for (int i = 0; i < COUNT(signals); i++)
        if (is(how, "signal"))
            NEED(signal(signals[i], plain_handler) != SIG_ERR);
        else
            NEED(!sigaction(signals[i], &action, NULL));
}

static void read_back(int number)
{
    struct sigaction action;
    stack_t stack;
    NEED(!sigaltstack(NULL, &stack) && stack.ss_sp == alternate_stack);
    NEED(!sigaction(number, NULL, &action));
    if (is(how, "signal")) {
        NEED(action.sa_handler == plain_handler && !(action.sa_flags & (SA_SIGINFO | SA_ONSTACK)));
        NEED(signal(number, plain_handler) == plain_handler);
    } else if (is(how, "once") && calls[number]) {
        NEED(action.sa_handler == SIG_DFL);
    } else {
        NEED(action.sa_sigaction == detailed_handler && sigismember(&action.sa_mask, SIGUSR1));
        NEED(!(action.sa_flags & SA_RESETHAND) == !is(how, "once"));
    }
}

int main(int argc, char **argv)
{
    NEED(argc == 3);
    how = argv[2];
    guard_page = mmap(NULL, PAGES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (is(argv[1], "before"))
        install();
    MPI_Init(NULL, NULL);
    if (is(argv[1], "after"))
        install();
    char *pages = new_pages(OLD);
    uint64_t word = 0;
    MPI_Request requests[2];
    MPI_Irecv(pages, BYTES(PAGES), &requests[0]);
    MPI_Irecv(&word, BYTES(8), &requests[1]);
    if (is(argv[1], "pending"))
        install();

    read_back(SIGSEGV);
    read_back(SIGTRAP);
    *(volatile char *)(guard_page + 1) = 1;
    raise(SIGTRAP);
    read_back(SIGSEGV);
    read_back(SIGTRAP);
    (void)*(volatile char *)pages;     /* mark: pages */
    (void)*(volatile uint64_t *)&word; /* mark: word */

    answer_and_wait(PAGES, &requests[0]);
    answer_and_wait(8, &requests[1]);
    NEED(!differs(pages, PAGES, NEW) && !differs(&word, 8, NEW));
    printf("%d fault and %d trap\n", calls[SIGSEGV], calls[SIGTRAP]);
    MPI_Finalize();
}
