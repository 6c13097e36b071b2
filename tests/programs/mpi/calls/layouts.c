/* layouts SEED TYPES: unpacks into random nested datatypes, and prints which bytes that changed:
 *
 *   0xFIRST_BYTE CONSTRUCTORS OFFSET+LENGTH...
 */
#include "expect.h"

#define MAX_BLOCKS 4
#define MAX_SPAN (1 << 16)

static char recipe[4096];

static int between(int low, int high)
{
    return low + rand() % (high - low + 1);
}

static MPI_Aint extent_of(MPI_Datatype type)
{
    MPI_Aint lower, extent;
    MPI_Type_get_extent(type, &lower, &extent);
    return extent;
}

#define CONSTRUCT(name, ...)                                                                  \
    (strcat(recipe, #name ","), NEED(SIZED(MPI_Type_##name)(__VA_ARGS__, &made) == MPI_SUCCESS))

static MPI_Datatype random_type(int depth);

/* Blocks in random order and on both sides of the pointer. Some are empty. */
static MPI_Datatype random_blocks(MPI_Datatype element, int depth)
{
#ifdef LARGE_COUNT
    MPI_Count bytes[MAX_BLOCKS];
#else
    MPI_Aint bytes[MAX_BLOCKS];
#endif
    Count lengths[MAX_BLOCKS], offsets[MAX_BLOCKS];
    MPI_Datatype made, members[MAX_BLOCKS];
    int blocks = between(1, MAX_BLOCKS), turn = between(0, MAX_BLOCKS), block = between(1, 3);
    for (int i = 0; i < blocks; i++) {
        lengths[i] = between(i == 0, 3);
        offsets[i] = 4 * ((i + turn) % blocks - 1) + between(0, 1);
        bytes[i] = offsets[i] * (extent_of(element) + 8);
    }
    switch (between(0, 4)) {
    case 0: CONSTRUCT(indexed, blocks, lengths, offsets, element); break;
    case 1: CONSTRUCT(create_hindexed, blocks, lengths, bytes, element); break;
    case 2: CONSTRUCT(create_indexed_block, blocks, block, offsets, element); break;
    case 3: CONSTRUCT(create_hindexed_block, blocks, block, bytes, element); break;
    default:
        for (int i = 0; i < blocks; i++)
            members[i] = i == 0 ? element : random_type(between(0, depth - 1));
        CONSTRUCT(create_struct, blocks, lengths, bytes, members);
    }
    return made;
}

static MPI_Datatype random_array(MPI_Datatype element)
{
    const int kinds[] = {MPI_DISTRIBUTE_BLOCK, MPI_DISTRIBUTE_CYCLIC, MPI_DISTRIBUTE_NONE};
    Count sizes[3], parts[3], starts[3];
    int distributions[3], arguments[3], grid[3], processes = 1, axes = between(1, 3);
    int order = between(0, 1) ? MPI_ORDER_C : MPI_ORDER_FORTRAN;
    MPI_Datatype made;
    for (int axis = 0; axis < axes; axis++) {
        int kind = between(0, 2);
        sizes[axis] = between(3, 7);
        parts[axis] = between(1, sizes[axis]);
        starts[axis] = between(0, sizes[axis] - parts[axis]);
        distributions[axis] = kinds[kind];
        processes *= grid[axis] = kind == 2 ? 1 : between(1, 2);
        arguments[axis] = kind == 0 ? sizes[axis] / grid[axis] + 1 : 2;
        if (kind == 2 || between(0, 1))
            arguments[axis] = MPI_DISTRIBUTE_DFLT_DARG;
    }
    if (between(0, 1))
        CONSTRUCT(create_subarray, axes, sizes, parts, starts, order, element);
    else
        CONSTRUCT(create_darray, processes, between(0, processes - 1), axes, sizes, distributions,
                  arguments, grid, order, element);
    return made;
}

static MPI_Datatype random_type(int depth)
{
    const MPI_Datatype basic[] = {MPI_CHAR, MPI_INT, MPI_DOUBLE, MPI_SHORT_INT, MPI_DOUBLE_INT};
    if (depth == 0)
        return basic[between(0, 4)];
    MPI_Datatype made, element = random_type(depth - 1);
    MPI_Aint extent = extent_of(element);
    int count = between(1, 4), block = between(1, 3);
    int stride = (block + between(0, 2)) * (between(0, 3) ? 1 : -1);
    switch (between(0, 9)) {
    case 0: CONSTRUCT(contiguous, count, element); break;
    case 1: CONSTRUCT(vector, count, block, stride, element); break;
    case 2: CONSTRUCT(create_hvector, count, block, stride * (extent + 8), element); break;
    case 3: CONSTRUCT(create_resized, element, -8 * count, extent + 8 * block); break;
    case 4: MPI_Type_dup(element, &made); break;
    case 5:
    case 6: return random_array(element);
    default: return random_blocks(element, depth);
    }
    return made;
}

static void print_changed(const char *first, const char *end)
{
    printf("%p %s", (void *)first, recipe);
    for (const char *at = first; at < end; at++) {
        const char *start = at;
        while (at < end && *at)
            at++;
        if (at > start)
            printf(" %td+%td", start - first, at - start);
    }
    printf("\n");
}

/* Says no to a type that is too large, or that overlaps itself and so cannot be received. */
static int unpack_into(MPI_Datatype type, int count)
{
    static char packed[MAX_SPAN];
    MPI_Aint lower, true_extent;
    int size, position = 0, changed = 0;
    MPI_Type_size(type, &size);
    MPI_Type_get_true_extent(type, &lower, &true_extent);
    MPI_Aint span = true_extent + (count - 1) * extent_of(type);
    if (size == 0 || size > MAX_SPAN / count || span > MAX_SPAN)
        return 0;

    /* Never freed, so that its address names this type. */
    char *buffer = calloc(span, 1);
    memset(packed, 1, size * count);
    MPI_Unpack(packed, size * count, &position, buffer - lower, count, type, MPI_COMM_WORLD);
    for (MPI_Aint i = 0; i < span; i++)
        changed += buffer[i] != 0;
    if (changed == size * count)
        print_changed(memchr(buffer, 1, span), buffer + span);
    return changed == size * count;
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    NEED(argc == 3 && freopen("changed", "w", stdout));
    srand(atoi(argv[1]));
    for (int left = atoi(argv[2]); left > 0;) {
        strcpy(recipe, ",");
        MPI_Datatype type = random_type(between(1, 3));
        MPI_Type_commit(&type);
        left -= unpack_into(type, between(1, 3));
        /* Its handle comes back for the next type. */
        MPI_Type_free(&type);
    }
    MPI_Finalize();
    return 0;
}
