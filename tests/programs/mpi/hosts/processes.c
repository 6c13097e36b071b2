/* processes fork|exec: starts children while a thread is busy in MPI; or replaces itself, both
 * before MPI starts and after it ends. */
#include "hazard.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHILDREN 100

static atomic_int done;

static void *keep_transferring(void *unused)
{
    while (!done) {
        char *buffer = malloc(2 * MESSAGE);
        SEND_TO_SELF(buffer, MESSAGE, 3);
        free(buffer);
    }
    return unused;
}

static void await(pid_t child)
{
    int status;
    NEED(waitpid(child, &status, 0) == child && status == 0);
}

static void start_children(void)
{
    pthread_t thread;
    char *buffer = mmap(NULL, 2 * MESSAGE, READ_WRITE, ANONYMOUS, -1, 0);
    SEND_TO_SELF(buffer, MESSAGE, 4);
    NEED(pthread_create(&thread, NULL, keep_transferring, NULL) == 0);
    for (int i = 0; i < CHILDREN; i++) {
        pid_t child = fork();
        if (child == 0) {
            /* What a child releases is no loss to its parent. */
            free(realloc(strdup("small"), MESSAGE));
            _exit(munmap(buffer, 2 * MESSAGE));
        }
        await(child);
    }
    pid_t child = vfork();
    if (child == 0)
        _exit(execlp("true", "true", NULL));
    await(child);
    NEED(system("ls / | sort >/dev/null") == 0);
    done = 1;
    pthread_join(thread, NULL);
    /* The forks have made these pages copy-on-write, which is no release either. */
    SEND_TO_SELF(buffer, MESSAGE, 5);
}

int main(int argc, char **argv)
{
    int provided;
    if (strcmp(argv[1], "exec") == 0)
        return execl(argv[0], argv[0], "replaced", NULL);
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    if (strcmp(argv[1], "fork") == 0)
        start_children();
    meet_hazard();
    MPI_Finalize();
    return strcmp(argv[1], "replaced") == 0 ? execlp("true", "true", NULL) : 0;
}
