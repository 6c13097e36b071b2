/* The kernels that test programs can launch on either driver. A real driver compiles the PTX; the
 * stand-in knows each kernel by its name and has a twin of it in driver/kernel.c. */
#ifndef STANDIN_KERNELS_H
#define STANDIN_KERNELS_H

#include <cuda.h>

#define KERNEL(name, body) \
    ".visible .entry " name "(.param .u64 pa, .param .u64 pb, .param .u64 pc, .param .u64 pd) {\n" \
    ".reg .u64 a, b, c, d, i, at; .reg .u32 thread; .reg .pred done;\n" \
    "ld.param.u64 a, [pa]; ld.param.u64 b, [pb]; ld.param.u64 c, [pc]; ld.param.u64 d, [pd];\n" \
    "mov.u32 thread, %tid.x; cvt.u64.u32 i, thread;\n" body "}\n"
#define FOR_EACH_BELOW(count, step) \
    "next: setp.ge.u64 done, i, " count "; @done ret;\n" step "add.u64 i, i, 256; bra next;\n"

/* clang-format off */
static const char kernels_ptx[] =
    ".version 7.0\n.target sm_75\n.address_size 64\n"
    /* fill(to, length, byte) */
    KERNEL("fill", FOR_EACH_BELOW("b", "add.u64 at, a, i; st.u8 [at], c;\n"))
    /* pack(to, from, count, stride): to[i] = from[i * stride] */
    KERNEL("pack", FOR_EACH_BELOW("c", "mad.lo.u64 at, i, d, b; ld.u8 thread, [at];\n"
                                       "add.u64 at, a, i; st.u8 [at], thread;\n"))
    /* spin(nanoseconds) */
    KERNEL("spin", "mov.u64 b, %globaltimer; add.u64 b, b, a;\n"
                   "next: mov.u64 c, %globaltimer; setp.ge.u64 done, c, b; @done ret; bra next;\n");
/* clang-format on */

struct kernels {
    CUfunction fill, pack, spin;
};

/* Loading may wait for the device, so do it before queueing anything. */
static inline CUresult load_kernels(struct kernels *kernels)
{
    CUmodule module;
    return cuModuleLoadData(&module, kernels_ptx)
               ?: cuModuleGetFunction(&kernels->fill, module, "fill")
               ?: cuModuleGetFunction(&kernels->pack, module, "pack")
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
