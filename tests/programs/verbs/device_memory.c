/* Device memory that is registered with a mock adapter. See ../cuda/cases.h. */
#define _GNU_SOURCE
#include "../cuda/remapping.h"
#include "mock_verbs.h"

static struct ibv_mr *plainly(void *block, size_t length)
{
    return ibv_reg_mr(NULL, block, length, 0); /* mark: plain */
}

static struct ibv_mr *as_dma_buf(void *block, size_t length)
{
    return ibv_reg_dmabuf_mr(NULL, 0, length, ADDRESS(block), -1, 0); /* mark: dma-buf */
}

static struct ibv_mr *through_mlx5(void *block, size_t length)
{
    return mlx5dv_reg_dmabuf_mr(NULL, 0, length, ADDRESS(block), -1, 0, 0); /* mark: mlx5 */
}

static struct ibv_mr *with_attributes(void *block, size_t length)
{
    struct mock_attributes attributes = {length, .present = MOCK_IOVA | MOCK_FD,
                                         .iova = ADDRESS(block)};
    return ibv_reg_mr_ex(NULL, &attributes); /* mark: extended */
}

static int sent(struct ibv_mr *region, void *block, size_t length)
{
    check(mock_send(region, block, length));
    return ibv_dereg_mr(region);
}

static int remapped_after(struct ibv_mr *(*registered)(void *, size_t))
{
    CUmemGenericAllocationHandle pages = new_pages();
    void *block = map_pages(0, pages);
    struct ibv_mr *region = registered(block, LARGE);
    replace_pages(block, pages);
    return sent(region, block, LARGE);
}

#define REMAPPED(name, registered) \
    static int name(void) \
    { \
        return remapped_after(registered); \
    }

REMAPPED(dma_buf, as_dma_buf)
REMAPPED(mlx5, through_mlx5)
REMAPPED(extended, with_attributes)

static int freed(void)
{
    void *block;
    check(cudaMalloc(&block, LARGE));
    struct ibv_mr *region = plainly(block, LARGE);
    free_and_regain(block, LARGE);
    return sent(region, block, LARGE);
}

static int deregistered(void)
{
    CUmemGenericAllocationHandle pages = new_pages();
    void *block = map_pages(0, pages);
    check(ibv_dereg_mr(as_dma_buf(block, LARGE)));
    replace_pages(block, pages);
    return sent(as_dma_buf(block, LARGE), block, LARGE);
}

static int same_pages(void)
{
    CUmemGenericAllocationHandle pages = new_pages();
    void *block = map_pages(0, pages);
    struct ibv_mr *region = as_dma_buf(block, LARGE);
    map_again(block, pages);
    return sent(region, block, LARGE);
}

static int pooled(void)
{
    void *block, *next;
    check(cudaMallocAsync(&block, LENGTH, stream));
    struct ibv_mr *region = plainly(block, LENGTH);
    check(cudaFreeAsync(block, stream));
    check(cudaMallocAsync(&next, LENGTH, stream));
    require(next == block, "regain the address");
    return sent(region, block, LENGTH);
}

static int beside_a_neighbour(void)
{
    void *block, *neighbour;
    check(cudaMalloc(&neighbour, SMALL));
    check(cudaMalloc(&block, SMALL));
    require(ADDRESS(block) / LARGE == ADDRESS(neighbour) / LARGE, "share a unit");
    struct ibv_mr *region = plainly(block, SMALL);
    free_and_regain(block, SMALL);
    return sent(region, block, SMALL);
}

static int deregistered_first(void)
{
    void *pooled, *small, *neighbour;
    check(cudaMallocAsync(&pooled, LENGTH, stream));
    check(cudaMalloc(&neighbour, SMALL));
    check(cudaMalloc(&small, SMALL));
    struct ibv_mr *region = plainly(neighbour, SMALL);
    check(sent(plainly(pooled, LENGTH), pooled, LENGTH));
    check(sent(plainly(small, SMALL), small, SMALL));
    check(cudaFreeAsync(pooled, stream));
    check(cudaFree(small));
    check(sent(region, neighbour, SMALL));
    return cudaFree(neighbour);
}

static int last_of_its_unit(void)
{
    void *block;
    check(cudaMalloc(&block, SMALL));
    struct ibv_mr *region = plainly(block, SMALL);
    check(cudaFree(block));
    return ibv_dereg_mr(region);
}

CASES(
    /* Faulty. */
    {"freed", freed},
    {"dma-buf", dma_buf},
    {"mlx5", mlx5},
    {"extended", extended},
    /* Correct. */
    {"deregistered", deregistered},
    {"same-pages", same_pages},
    {"pooled", pooled},
    {"beside-a-neighbour", beside_a_neighbour},
    {"deregistered-first", deregistered_first},
    {"last-of-its-unit", last_of_its_unit},
)
