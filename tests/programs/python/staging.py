"""Pinned buffers from the driver. Tests install this as a package."""

import ctypes

driver = ctypes.CDLL("libcuda.so.1", mode=ctypes.RTLD_LOCAL)


def check(error):
    if error:
        raise RuntimeError(f"CUDA error {error}")


def allocate(length):
    address = ctypes.c_void_p()
    check(driver.cuMemHostAlloc(ctypes.byref(address), ctypes.c_size_t(length), 0))  # mark: driver
    return (ctypes.c_char * length).from_address(address.value)


def free(buffer):
    check(driver.cuMemFreeHost(buffer))


context = ctypes.c_void_p()
check(driver.cuInit(0))
check(driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0))
check(driver.cuCtxSetCurrent(context))
