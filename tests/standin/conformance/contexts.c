/* What ends with a context. */
#include "conformance.h"

void use_primary(void)
{
    CUcontext primary;
    MUST(cuDevicePrimaryCtxRetain(&primary, 0));
    MUST(cuCtxSetCurrent(primary));
}

static void tear_down(const char *name, CUresult (*end_context)(void))
{
    void *portable;
    MUST(cuMemHostAlloc(&portable, 4 * MIB, CU_MEMHOSTALLOC_PORTABLE));
    char *block = pinned(4 * MIB), *plain = pageable(NULL, 2 * MIB, OLD);
    MUST(cuMemHostRegister(plain, MIB, 0));
    MUST(cuMemHostRegister(plain + MIB, MIB, CU_MEMHOSTREGISTER_PORTABLE));
    forget_calls();
    fact(name, "%d", end_context());
    /* What becomes of the reservation depends on what else the driver kept in it. */
    fact("  first call on a block", "%.*s", (int)strcspn(calls_on(block), ","), calls_on(block));
    fact("  block readable", "%d", !strcmp(state_of(block), "readable"));
    fact("  portable block readable", "%d", !strcmp(state_of(portable), "readable"));
    fact("  registered memory", "%s; %s", calls_on(plain), state_of(plain));
    unsigned flags;
    int active;
    MUST(cuDevicePrimaryCtxGetState(0, &flags, &active));
    fact("  primary context active", "%d", active);
    use_primary();
    fact("  unregister", "%d", cuMemHostUnregister(plain));
    fact("  unregister portable", "%d", cuMemHostUnregister(plain + MIB));
}

static CUresult destroy_current(void)
{
    CUcontext context;
    MUST(cuCtxGetCurrent(&context));
    return cuCtxDestroy(context);
}

static CUresult reset_primary(void)
{
    return cuDevicePrimaryCtxReset(0);
}

static CUresult release_primary(void)
{
    return cuDevicePrimaryCtxRelease(0);
}

void teardown(void)
{
    tear_down("final release of the primary context", release_primary);
    use_primary();
    tear_down("earlier release of the primary context", release_primary);
    tear_down("reset of the primary context", reset_primary);
    char *survivor = pinned(4 * MIB);
    CUcontext context;
    MUST(cuCtxCreate(&context, NULL, 0, 0));
    tear_down("destruction of a context", destroy_current);
    fact("  block of another context", "%s", state_of(survivor));
    void *block;
    MUST(reset_primary());
    fact("allocate in a reset context", "%d", cuMemHostAlloc(&block, MIB, 0));
    MUST(cuCtxSetCurrent(NULL));
    fact("allocate with no context", "%d", cuMemHostAlloc(&block, MIB, 0));
}
