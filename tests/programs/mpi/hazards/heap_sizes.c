/* heap_sizes EXCESS: sends blocks of each size class, whole and only their ends, with that many
 * bytes too many. It does so in the first heap and in a thread's, and prints how often. */
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { LARGEST = 3 << 20, END = 16 };
static char inbox[LARGEST + 1];
static int excess, sends;

static void *send_all(void *unused)
{
    /* glibc gives each of these a few bytes more, so one too many does no harm. */
    const int sizes[] = {END, 496, 528, 8176, 8208, 65520, 65552, 200000, LARGEST};
    for (size_t at = 0; at < sizeof sizes / sizeof *sizes; at++) {
        char *block = calloc(sizes[at], 1);
        for (int is_whole = 0; is_whole < 2; is_whole++, sends++) {
            int bytes = is_whole ? sizes[at] : END;
            MPI_Sendrecv(block + sizes[at] - bytes, bytes + excess, MPI_BYTE, 0, 0, inbox, sizeof inbox,
                         MPI_BYTE, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
        }
        free(block);
    }
    return unused;
}

int main(int argc, char **argv)
{
    int level;
    pthread_t thread;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_SERIALIZED, &level);
    excess = atoi(argv[1]);
    send_all(NULL);
    pthread_create(&thread, NULL, send_all, NULL);
    pthread_join(thread, NULL);
    printf("%d\n", sends);
    return MPI_Finalize();
}
