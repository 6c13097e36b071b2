/* traffic KIND: one rank talks to itself as applications do, and prints the CPU time per MPI call. */
#include "timing.h"

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SELF MPI_COMM_SELF
enum { FACES = 6, ROOM = 1 << 16, STEPS = 20000 };
static char *in[FACES], *out[FACES];

/* Each of these makes one step, and returns how many calls it made. */
static int exchange(int offset, int bytes)
{
    MPI_Request requests[2 * FACES];
    for (int face = 0; face < FACES; face++)
        MPI_Irecv(in[face] + offset, bytes, MPI_BYTE, 0, face, SELF, &requests[face]);
    for (int face = 0; face < FACES; face++)
        MPI_Isend(out[face] + offset, bytes, MPI_BYTE, 0, face, SELF, &requests[FACES + face]);
    MPI_Waitall(2 * FACES, requests, MPI_STATUSES_IGNORE);
    return 2 * FACES + 1;
}
static int small(void) { return exchange(0, 64); }
static int halo(void) { return exchange(0, 24 << 10); }
static int particles(void) { return exchange(rand() % 512 * 8, 8 + rand() % 256 * 8); }
static int reduce(void)
{
    double part = 1, sum;
    MPI_Allreduce(&part, &sum, 1, MPI_DOUBLE, MPI_SUM, SELF);
    return 1;
}
static int temporaries(void)
{
    int bytes = (16 << 10) + rand() % 2048 * 8;
    char *packed = malloc(bytes);
    MPI_Sendrecv(packed, bytes, MPI_BYTE, 0, 0, in[0], bytes, MPI_BYTE, 0, 0, SELF, MPI_STATUS_IGNORE);
    free(packed);
    return 1;
}
static int datatypes(void)
{
    MPI_Datatype block;
    MPI_Type_vector(4, 4, 8, MPI_DOUBLE, &block);
    MPI_Type_commit(&block);
    MPI_Sendrecv(out[0], 1, block, 0, 0, in[0], 16, MPI_DOUBLE, 0, 0, SELF, MPI_STATUS_IGNORE);
    MPI_Type_free(&block);
    return 4;
}

/* The ghost cells of a cube, and then the cells that they mirror. */
enum { SIDE = 32, SCATTERED = 500, MANY = 200, BUFFERS = 10000 };
static MPI_Datatype faces[2 * FACES], scattered;
static double *cube;

static void make_types(void)
{
    for (int face = 0; face < 2 * FACES; face++) {
        int whole[] = {SIDE + 2, SIDE + 2, SIDE + 2}, part[] = {SIDE, SIDE, SIDE}, start[] = {1, 1, 1};
        int axis = face % FACES / 2, inset = face / FACES;
        part[axis] = 1, start[axis] = face % 2 ? SIDE + 1 - inset : inset;
        MPI_Type_create_subarray(3, whole, part, start, MPI_ORDER_C, MPI_DOUBLE, &faces[face]);
        MPI_Type_commit(&faces[face]);
    }
    cube = calloc((SIDE + 2) * (SIDE + 2) * (SIDE + 2), sizeof *cube);
    int places[SCATTERED];
    for (int item = 0, place = 0; item < SCATTERED; item++)
        places[item] = place += 2 + rand() % 14;
    MPI_Type_create_indexed_block(SCATTERED, 1, places, MPI_DOUBLE, &scattered);
    MPI_Type_commit(&scattered);
}
static int subarrays(void)
{
    MPI_Request requests[2 * FACES];
    for (int face = 0; face < FACES; face++)
        MPI_Irecv(cube, 1, faces[face], 0, face, SELF, &requests[face]);
    for (int face = 0; face < FACES; face++)
        MPI_Isend(cube, 1, faces[FACES + (face ^ 1)], 0, face, SELF, &requests[FACES + face]);
    MPI_Waitall(2 * FACES, requests, MPI_STATUSES_IGNORE);
    return 2 * FACES + 1;
}
static int indexed(void)
{
    MPI_Sendrecv(out[0], 1, scattered, 0, 0, in[0], 1, scattered, 0, 0, SELF, MPI_STATUS_IGNORE);
    return 1;
}
static int any(void)
{
    MPI_Request requests[MANY];
    for (int tag = 0; tag < MANY; tag++)
        MPI_Irecv(in[0] + 64 * tag, 64, MPI_BYTE, 0, tag, SELF, &requests[tag]);
    for (int tag = 0, done; tag < MANY; tag++) {
        MPI_Send(out[0], 64, MPI_BYTE, 0, tag, SELF);
        MPI_Waitany(MANY, requests, &done, MPI_STATUS_IGNORE);
    }
    return 3 * MANY;
}
static int large_temporaries(void)
{
    char *work = malloc((100 << 10) + rand() % 512 * 8);
    MPI_Sendrecv(work, 2048, MPI_BYTE, 0, 0, in[0], 2048, MPI_BYTE, 0, 0, SELF, MPI_STATUS_IGNORE);
    free(work);
    return 1;
}
static int many_buffers(void)
{
    static char *buffers[BUFFERS];
    for (int next = 0; !buffers[BUFFERS - 1]; next++)
        buffers[next] = calloc(1, 5000);
    char *buffer = buffers[rand() % BUFFERS];
    MPI_Sendrecv(buffer, 2048, MPI_BYTE, 0, 0, in[0], 2048, MPI_BYTE, 0, 0, SELF, MPI_STATUS_IGNORE);
    return 1;
}

static int (*step)(void);

static void loop(long steps)
{
    while (steps--)
        step();
}

int main(int argc, char **argv)
{
    static const struct { const char *name; int (*step)(void); long steps; } kinds[] = {
        {"small", small, STEPS}, {"halo", halo, STEPS}, {"particles", particles, STEPS},
        {"reduce", reduce, STEPS}, {"temporaries", temporaries, STEPS}, {"datatypes", datatypes, STEPS},
        {"subarrays", subarrays, 500}, {"indexed", indexed, 2000}, {"any", any, 50},
        {"large-temporaries", large_temporaries, STEPS}, {"many-buffers", many_buffers, STEPS}};
    MPI_Init(&argc, &argv);
    for (int face = 0; face < FACES; face++)
        in[face] = memset(malloc(ROOM), 0, ROOM), out[face] = memset(malloc(ROOM), 1, ROOM);
    make_types();
    for (size_t kind = 0; kind < sizeof kinds / sizeof *kinds; kind++)
        if (!strcmp(argv[1], kinds[kind].name)) {
            step = kinds[kind].step;
            printf("result %.1f 0\n", best_round(loop, kinds[kind].steps) / step());
        }
    MPI_Finalize();
    return !step;
}
