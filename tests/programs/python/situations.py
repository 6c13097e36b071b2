"""Allocates pinned memory from every kind of Python frame, and prints the traceback of each.

Each block has its own length. A line of output is that length and the frames, as a literal.
"""

import asyncio
import atexit
import ctypes
import gc
import os
import sys
import threading

cudart = ctypes.CDLL("libcudart.so")


class Pinner:
    """Keeps what it needs, since it is still used when the modules have been cleared."""

    def __init__(self):
        self.length = 4096
        self.block = ctypes.byref(ctypes.c_void_p())
        self.allocate = cudart.cudaMallocHost
        self.frame, self.write = sys._getframe, os.write

    def __call__(self, situation):
        self.length += 1
        error, frames = self.allocate(self.block, self.length), self.traceback()
        assert error == 0
        line = {"situation": situation, "length": self.length, "frames": frames}
        self.write(1, f"{line!a}\n".encode())

    def traceback(self):
        frames, frame = [], self.frame(1)
        while frame:
            code = frame.f_code
            name = getattr(code, "co_qualname", code.co_name)
            frames.append([code.co_filename, name, frame.f_lineno])
            frame = frame.f_back
        return frames


pin = Pinner()
pin("module")


def generator():
    yield
    yield pin("generator")


async def coroutine():
    await asyncio.sleep(0)
    pin("coroutine")


class Buffer:
    def __init__(self, is_last):
        if is_last:
            pin("specialized constructor")


def constructors():
    for count in range(1000):
        Buffer(count == 999)


class Dying:
    def __init__(self, situation):
        self.pin, self.situation = pin, situation

    def __del__(self):
        self.pin(self.situation)


def collect():
    cycle = Dying("garbage collection")
    cycle.itself = cycle
    del cycle
    gc.collect()


def handler():
    try:
        raise ValueError
    except ValueError:
        pin(
            "exception handler",
        )


def recurse(depth):
    return recurse(depth - 1) if depth else pin("deep recursion")


list(generator())
asyncio.run(coroutine())
constructors()
collect()
handler()
recurse(200)
[pin("comprehension") for _ in range(1)]
ctypes.CFUNCTYPE(None)(lambda: pin("callback from C"))()

thread = threading.Thread(target=handler)
thread.start()
thread.join()

# Large steps forward and back, and long lines, take the rarer forms of the table of lines.
FAR = "pin(" + "\n" * 70000 + "str('far lines'" + "\n" * 300 + "))"
exec(compile(FAR, "far.py", "exec"))
exec(compile("x = [" + "pin, " * 400 + "pin('long line')]", "long.py", "exec"))
for name in ("größe", "размер", "𠮷"):
    exec(compile(f"def {name}(): pin('wide characters')\n{name}()", f"{name}.py", "exec"))

atexit.register(pin, "exit handler")
survivor = Dying("finalization")
