"""Exits while daemon threads are inside driver calls, so their frames are freed under them."""

import ctypes
import threading

cudart = ctypes.CDLL("libcudart.so")
THREADS = 4
started = threading.Semaphore(0)


def churn(depth):
    if depth:
        churn(depth - 1)
    block = ctypes.c_void_p()
    while True:
        cudart.cudaMallocHost(ctypes.byref(block), 4096)
        cudart.cudaFreeHost(block)
        started.release()


for _ in range(THREADS):
    threading.Thread(target=churn, args=(40,), daemon=True).start()
for _ in range(100):
    started.acquire()
print("done")
