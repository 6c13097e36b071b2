/* Device memory of each kind, its bounds, and what writes to it. */
#include "conformance.h"

#include "../kernels.h"

static void describe(const char *name, CUdeviceptr address)
{
    unsigned type = 0, managed = 0;
    CUresult result = cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address);
    cuPointerGetAttribute(&managed, CU_POINTER_ATTRIBUTE_IS_MANAGED, address);
    CUdeviceptr start;
    size_t length;
    CUresult range = cuMemGetAddressRange(&start, &length, address + 1);
    fact(name, "%d; type %u; managed %u; range %d, %zu bytes; %s", result, type, managed, range,
         start == address ? length : 0, state_of((void *)address));
}

static unsigned long long buffer_id(CUdeviceptr address)
{
    unsigned long long id;
    MUST(cuPointerGetAttribute(&id, CU_POINTER_ATTRIBUTE_BUFFER_ID, address));
    return id;
}

static void plain_and_pitched(void)
{
    char *host = pinned(4 * MIB);
    describe("pinned memory", (CUdeviceptr)host);
    unsigned long long id = buffer_id((CUdeviceptr)host);
    MUST(cuMemFreeHost(host));
    CUdeviceptr block;
    MUST(cuMemAlloc(&block, 4 * MIB));
    fact("device memory after host memory", "%s, %s id", sameness(host, (void *)block),
         id == buffer_id(block) ? "same" : "other");
    describe("device memory", block);
    MUST(cuMemFree(block));
    describe("freed device memory", block);
    describe("pageable memory", (CUdeviceptr)pageable(NULL, MIB, OLD));
    size_t pitch;
    MUST(cuMemAllocPitch(&block, &pitch, 513, 10, 4));
    fact("pitch of 513 bytes", "%zu", pitch);
    describe("pitched memory", block);
}

static void managed(void)
{
    CUdeviceptr block, next;
    forget_calls();
    MUST(cuMemAllocManaged(&block, 4 * MIB, CU_MEM_ATTACH_GLOBAL));
    fact("managed allocate", "%s", calls_on((void *)block));
    describe("managed memory", block);
    *(char *)block = NEW;
    fact("managed byte on the device", "%d", device_byte(block));
    fact("managed free as host", "%d", cuMemFreeHost((void *)block));
    EFFECT("managed free", cuMemFree(block), (void *)block);
    MUST(cuMemAllocManaged(&next, 4 * MIB, CU_MEM_ATTACH_GLOBAL));
    fact("managed allocate again", "%s", sameness((void *)block, (void *)next));
}

static void stream_ordered(void)
{
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    CUdeviceptr block, next;
    MUST(cuMemAllocAsync(&block, 4 * MIB, stream));
    MUST(cuStreamSynchronize(stream));
    describe("stream-ordered memory", block);
    EFFECT("stream-ordered free", cuMemFreeAsync(block, stream), (void *)block);
    MUST(cuMemAllocAsync(&next, 4 * MIB, stream));
    fact("stream-ordered allocate again", "%s", sameness((void *)block, (void *)next));
    MUST(cuMemFreeAsync(next, stream));
    EFFECT("stream-ordered synchronize", cuStreamSynchronize(stream), (void *)next);
    fact("stream-ordered memset after that", "%d", cuMemsetD8(next, NEW, MIB));
    fact("stream-ordered free of a plain block", "%d", cuMemFreeAsync(on_device(MIB), stream));
}

static void mapped(void)
{
    const CUmemAccessDesc grant = {{CU_MEM_LOCATION_TYPE_DEVICE, 0},
                                   CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                      .location = grant.location};
    CUmemGenericAllocationHandle handle;
    CUdeviceptr block;
    MUST(cuMemCreate(&handle, 2 * MIB, &properties, 0));
    MUST(cuMemAddressReserve(&block, 2 * MIB, 0, 0, 0));
    MUST(cuMemMap(block, 2 * MIB, 0, handle, 0));
    MUST(cuMemSetAccess(block, 2 * MIB, &grant, 1));
    describe("mapped device memory", block);
    EFFECT("unmap device memory", cuMemUnmap(block, 2 * MIB), (void *)block);
    fact("memset of unmapped device memory", "%d", cuMemsetD8(block, NEW, MIB));
}

void device_kinds(void)
{
    plain_and_pitched();
    managed();
    stream_ordered();
    mapped();
}

static void try_each(const char *name, CUdeviceptr address, size_t length)
{
    static CUdeviceptr other;
    static char host[4 * MIB];
    other = other ?: on_device(sizeof host);
    int upload = cuMemcpyHtoD(address, host, length);
    int download = cuMemcpyDtoH(host, address, length);
    int copy = cuMemcpyDtoD(other, address, length), set = cuMemsetD8(address, NEW, length);
    fact(name, "upload %d; download %d; device copy %d; memset %d; synchronize %d", upload,
         download, copy, set, cuCtxSynchronize());
}

void device_bounds(void)
{
    CUdeviceptr large = on_device(2 * MIB), small = on_device(1000), neighbour = on_device(1000);
    fact("distance between small device blocks", "%llu", neighbour - small);
    try_each("all of a device block", small, 1000);
    try_each("one byte past a small device block", small, 1001);
    try_each("into a neighbour", small, 2000);
    try_each("one byte past a large device block", large + 1, 2 * MIB);
    fact("free an inner device address", "%d", cuMemFree(large + 512));
    MUST(cuMemFree(small));
    try_each("freed beside a neighbour", small, 1000);
    MUST(cuMemFree(large));
    try_each("freed device block", large, MIB);
    fact("free device memory twice", "%d", cuMemFree(large));
    try_each("pinned memory as device memory", (CUdeviceptr)pinned(MIB), MIB);
    try_each("pageable memory as device memory", (CUdeviceptr)pageable(NULL, MIB, OLD), MIB);
    fact("upload past a small pinned block", "%d",
         cuMemcpyHtoD(on_device(MIB), pinned(1000), 1001));
}

static void show_bytes(const char *name, CUresult result, CUdeviceptr block)
{
    printf("%s: %d;", name, result);
    for (int i = 0; i < 8; i++)
        printf(" %d", device_byte(block + i));
    putchar('\n');
}

void memsets_and_kernels(void)
{
    struct kernels kernels;
    MUST(load_kernels(&kernels));
    CUdeviceptr block = on_device(MIB), other = on_device(MIB);
    show_bytes("memset of words", cuMemsetD32(block, 0x04030201, 2), block);
    show_bytes("memset of unaligned words", cuMemsetD32(block + 1, 0, 1), block);
    show_bytes("memset of bytes", cuMemsetD8(block + 1, 7, 2), block);
    show_bytes("memset of rows", cuMemsetD2D8(block, 4, 9, 1, 2), block);
    show_bytes("device copy", cuMemcpyDtoD(other + 2, block, 4), other);
    show_bytes("fill kernel", LAUNCH(kernels.fill, NULL, other, 7, 5), other);
    show_bytes("pack kernel", LAUNCH(kernels.pack, NULL, other, block, 4, 2), other);
    CUmodule module;
    CUfunction function;
    MUST(cuModuleLoadData(&module, kernels_ptx));
    fact("a kernel that the module lacks", "%d", cuModuleGetFunction(&function, module, "absent"));
}
