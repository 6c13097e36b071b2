/* Two ranks keep particles on the GPU and swap a halo of them on every step.
 *
 *     nvcc -ccbin mpicc -g particles.c halo.c -o particles     (or halo_keep.c, halo_register.c)
 *     mpirun -n 2 ./particles [--die kill|segv]
 *
 * Wrong data does not change the exit status: no call fails, and a real code would not notice.
 * --die ends both ranks abruptly after the first step that follows a resize.
 */
#include "halo.h"
#include <mpi.h>
#include <signal.h>
#include <stdbool.h>
#include <string.h>

/* The first halo is the largest, so the later ones fit inside what MPI registered for it. */
static const size_t halo_counts[] = {MAX_PARTICLES, MAX_PARTICLES, 98304, 114688};
static const int steps = sizeof halo_counts / sizeof *halo_counts;

/* On the device: this rank's boundary particles, and its copies of the peer's. */
static void *boundary, *ghosts;
static struct particle scratch[MAX_PARTICLES];

static struct particle particle_at(int rank, int step, int index)
{
    return (struct particle){.x = index, .y = step + 1, .z = index + step, .charge = rank ? 1 : -1};
}

/* Takes the place of a kernel, so that a C compiler can build the example. */
static void move_particles(int rank, int step, size_t count)
{
    for (size_t i = 0; i < count; i++)
        scratch[i] = particle_at(rank, step, i);
    check(cudaMemcpy(boundary, scratch, count * sizeof *scratch, cudaMemcpyHostToDevice));
}

static void exchange_halo(struct halo *halo, int peer)
{
    int bytes = halo->count * sizeof(struct particle);
    MPI_Request requests[2];
    MPI_Status statuses[2];
    check(cudaMemcpy(halo->outgoing, boundary, bytes, cudaMemcpyDeviceToHost));
    MPI_Irecv(halo->incoming, bytes, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &requests[0]);
    MPI_Isend(halo->outgoing, bytes, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &requests[1]);
    MPI_Waitall(2, requests, statuses);
    check(cudaMemcpy(ghosts, halo->incoming, bytes, cudaMemcpyHostToDevice));
}

/* Counts over both ranks. */
static long count_wrong_ghosts(int peer, int step, size_t count)
{
    long wrong = 0, total;
    check(cudaMemcpy(scratch, ghosts, count * sizeof *scratch, cudaMemcpyDeviceToHost));
    for (size_t i = 0; i < count; i++) {
        struct particle expected = particle_at(peer, step, i);
        wrong += memcmp(&scratch[i], &expected, sizeof expected) != 0;
    }
    MPI_Allreduce(&wrong, &total, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    return total;
}

static void die(const char *how)
{
    static int *volatile nowhere;
    MPI_Barrier(MPI_COMM_WORLD);
    if (!strcmp(how, "kill"))
        raise(SIGKILL);
    *nowhere = 0;
}

static long simulate(int rank, const char *death)
{
    struct halo halo = {0};
    long wrong_in_all = 0;
    for (int step = 0; step < steps; step++) {
        size_t count = halo_counts[step];
        bool resized = count != halo.count;
        if (resized)
            resize_halo(&halo, count);
        move_particles(rank, step, count);
        exchange_halo(&halo, 1 - rank);
        long wrong = count_wrong_ghosts(1 - rank, step, count);
        wrong_in_all += wrong;
        if (rank == 0) {
            printf("step %d: %zu particles each way, %ld wrong\n", step, count, wrong);
            fflush(stdout);
        }
        if (death && resized && step > 0)
            die(death);
    }
    free_halo(&halo);
    return wrong_in_all;
}

int main(int argc, char **argv)
{
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    bool dies = argc == 3 && !strcmp(argv[1], "--die") &&
                (!strcmp(argv[2], "kill") || !strcmp(argv[2], "segv"));
    if (ranks != 2 || (argc > 1 && !dies)) {
        if (rank == 0)
            fputs("usage: mpirun -n 2 particles [--die kill|segv]\n", stderr);
        MPI_Finalize();
        return 2;
    }

    check(cudaMalloc(&boundary, sizeof scratch));
    check(cudaMalloc(&ghosts, sizeof scratch));
    long wrong = simulate(rank, dies ? argv[2] : NULL);
    check(cudaFree(boundary));
    check(cudaFree(ghosts));

    if (rank == 0 && wrong)
        printf("particles: WRONG data in %ld particles, and no call reported an error\n", wrong);
    else if (rank == 0)
        puts("particles: ok");
    MPI_Finalize();
    return 0;
}
