/* The kernels that test programs can launch on either driver. A real driver compiles the PTX; the
 * stand-in knows each kernel by its name and has a twin of it in driver/kernel.c. */
#ifndef STANDIN_KERNELS_H
#define STANDIN_KERNELS_H

#include <cuda.h>

#define ENTRY(name, parameters, a, b, c, d, body) \
    ".visible .entry " name "(" parameters ") {\n" \
    ".reg .u64 a, b, c, d, i, at; .reg .u32 thread; .reg .pred done;\n" \
    "ld.param.u64 a, [" a "]; ld.param.u64 b, [" b "]; ld.param.u64 c, [" c "];\n" \
    "ld.param.u64 d, [" d "]; mov.u32 thread, %tid.x; cvt.u64.u32 i, thread;\n" body "}\n"
#define KERNEL(name, body) \
    ENTRY(name, ".param .u64 pa, .param .u64 pb, .param .u64 pc, .param .u64 pd", "pa", "pb", \
          "pc", "pd", body)
#define FOR_EACH_BELOW(count, step) \
    "next: setp.ge.u64 done, i, " count "; @done ret;\n" step "add.u64 i, i, 256; bra next;\n"
#define PACK_BYTES \
    FOR_EACH_BELOW("c", "mad.lo.u64 at, i, d, b; ld.u8 thread, [at];\n" \
                        "add.u64 at, a, i; st.u8 [at], thread;\n")

/* clang-format off */
static const char kernels_ptx[] =
    ".version 7.0\n.target sm_75\n.address_size 64\n"
    /* fill(to, length, byte) */
    KERNEL("fill", FOR_EACH_BELOW("b", "add.u64 at, a, i; st.u8 [at], c;\n"))
    /* pack(to, from, count, stride): to[i] = from[i * stride] */
    KERNEL("pack", PACK_BYTES)
    /* The same, with the four in one structure, as a lambda has them. */
    ENTRY("pack_structure", ".param .align 8 .b8 p[32]", "p", "p+8", "p+16", "p+24", PACK_BYTES)
    /* spin(nanoseconds) */
    KERNEL("spin", "mov.u64 b, %globaltimer; add.u64 b, b, a;\n"
                   "next: mov.u64 c, %globaltimer; setp.ge.u64 done, c, b; @done ret; bra next;\n");
/* clang-format on */

struct kernels {
    CUfunction fill, pack, pack_structure, spin;
};

/* Loading may wait for the device, so do it before queueing anything. */
static inline CUresult load_kernels(struct kernels *kernels)
{
    CUmodule module;
    return cuModuleLoadData(&module, kernels_ptx)
               ?: cuModuleGetFunction(&kernels->fill, module, "fill")
               ?: cuModuleGetFunction(&kernels->pack, module, "pack")
               ?: cuModuleGetFunction(&kernels->pack_structure, module, "pack_structure")
               ?: cuModuleGetFunction(&kernels->spin, module, "spin");
}

/* LAUNCH(kernel, stream, up to four numbers). A macro, so that the launch has its user's line. */
#define LAUNCH(kernel, stream, ...) \
    cuLaunchKernel(kernel, 1, 1, 1, 256, 1, 1, 0, stream, \
                   point_to_each((void *[4]){0}, (CUdeviceptr[4]){__VA_ARGS__}), NULL)

static inline void **point_to_each(void *pointers[4], CUdeviceptr arguments[4])
{
    for (int i = 0; i < 4; i++)
        pointers[i] = &arguments[i];
    return pointers;
}

#endif
