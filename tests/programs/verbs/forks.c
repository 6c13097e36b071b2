/* Rank 0 forks between two sends from one buffer. Only `unprotected` is a hazard. */
#include "../mpi/hazards/cases.h"
#include "../mpi/need.h"
#include "old_kernel.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

static void send_from(char *buffer, unsigned pattern)
{
    fill_pattern(buffer, LARGE, pattern);
    MPI_Send(buffer, LARGE, MPI_BYTE, peer, 0, WORLD); /* mark: send */
}

static pid_t stay_if_child(pid_t child)
{
    NEED(child >= 0);
    while (child == 0)
        pause();
    return child;
}

static pid_t fork_loader(void)
{
    return stay_if_child(fork());
}

/* The same, at a line of its own. */
static pid_t fork_unprotected_loader(void)
{
    return stay_if_child(fork()); /* mark: fork */
}

/* Returns once the child has called exec, which closes the pipe. */
static pid_t fork_and_exec(void)
{
    int ends[2];
    char nothing;
    NEED(pipe(ends) == 0 && fcntl(ends[1], F_SETFD, FD_CLOEXEC) == 0);
    pid_t child = fork();
    if (child == 0)
        _exit(execlp("sleep", "sleep", "300", NULL));
    close(ends[1]);
    NEED(child > 0 && read(ends[0], &nothing, 1) == 0);
    close(ends[0]);
    return child;
}

static bool around(enum kernel kernel, pid_t (*start_child)(void), bool registers_first)
{
    if (rank == 1) {
        bool wrong = arrives_wrong(LARGE, 1, 0);
        return arrives_wrong(LARGE, 2, 0) || wrong;
    }
    /* Never freed, so that no two cases share a registration. */
    char *buffer = malloc(LARGE);
    pretend(kernel);
    send_from(registers_first ? buffer : malloc(LARGE), 1);
    pid_t child = start_child();
    send_from(buffer, 2);
    NEED(kill(child, SIGKILL) == 0 && waitpid(child, NULL, 0) == child);
    return false;
}

static bool copying_kernel(void)
{
    return around(REAL_KERNEL, fork_loader, true);
}

static bool fork_safe(void)
{
    return around(OLD_KERNEL_WITH_FORK_SAFE, fork_loader, true);
}

static bool with_exec(void)
{
    return around(OLD_KERNEL, fork_and_exec, true);
}

static bool before_registration(void)
{
    return around(OLD_KERNEL, fork_loader, false);
}

static bool unprotected(void)
{
    return around(OLD_KERNEL, fork_unprotected_loader, true);
}

MAIN(CASE(copying_kernel), CASE(fork_safe), CASE(with_exec), CASE(before_registration),
     CASE(unprotected))
