"""Writes small programs in which a kernel meets an MPI transfer, in a race or in good order.

Each is one function of a program for tests/programs/cuda/cases.h, so that a finding's stack tells
whose it is. No kernel spins: the races are as narrow as those of real programs.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle, product

MEMORIES = ("device", "pinned", "managed")

# In a pattern, WRITE and READ launch a kernel on the buffer, and WAIT is the wait under test.
_SEND, _RECEIVE = "MPI_Send(MESSAGE(buffer, PART));", "MPI_Recv(MESSAGE(buffer, PART), IGNORE);"
_ISEND = "MPI_Isend(MESSAGE(buffer, PART), &request);"
_IRECV = "MPI_Irecv(MESSAGE(buffer, PART), &request);"
_END = "MPI_Wait(&request, IGNORE);"

_KERNEL_FIRST = {
    "write_send": ["WRITE", "WAIT", _SEND],
    "write_isend": ["WRITE", "WAIT", _ISEND, _END],
    "read_recv": ["READ", "WAIT", _RECEIVE],
    "write_irecv": ["WRITE", "WAIT", _IRECV, _END],
}
_TRANSFER_FIRST = {
    "isend_write": (_ISEND, "WRITE"),
    "irecv_read": (_IRECV, "READ"),
    "irecv_write": (_IRECV, "WRITE"),
}
_HARMLESS = {
    "send_write": [_SEND, "WRITE"],
    "recv_read": [_RECEIVE, "READ"],
    "read_send": ["READ", _SEND],
    "isend_read": [_ISEND, "READ", _END],
    "interior_send": ["INTERIOR", _SEND],
    "irecv_interior": [_IRECV, "INTERIOR", _END],
}

_STREAMS = {"default": "NULL", "blocking": "blocking", "nonblocking": "stream"}
_LAUNCHES = {
    "stack": "cuLaunchKernel(kernels.pack, SHAPE, queue, point_to_each(pointers, words), NULL)",
    "heap": "cuLaunchKernel(kernels.pack, SHAPE, queue, on_heap(words), NULL)",
    "packed": "cuLaunchKernel(kernels.pack, SHAPE, queue, NULL, packed(words))",
    "structure": "cuLaunchKernel(kernels.pack_structure, SHAPE, queue, (void *[]){words}, NULL)",
    "captured": "cuGraphLaunch(captured(words), queue)",
    "built": "cuGraphLaunch(built(words), queue)",
}
_BLOCKING_COPY = "check(device_holds(device, SMALL, OLD));"
_RECORD = "check(cudaEventRecord(event, queue));"
# The lines before the launch and after it, and the streams for which they are right, or wrong.
_Wait = tuple[list[str], list[str], list[str]]
_ANY = list(_STREAMS)
_RIGHT_WAITS: dict[str, _Wait] = {
    "stream": ([], ["check(cudaStreamSynchronize(queue));"], _ANY),
    "event": ([], [_RECORD, "check(cudaEventSynchronize(event));"], _ANY),
    "stream_query": ([], ["while (cudaStreamQuery(queue)) continue;"], _ANY),
    "event_query": ([], [_RECORD, "while (cudaEventQuery(event)) continue;"], _ANY),
    "device": ([], ["check(cudaDeviceSynchronize());"], _ANY),
    "blocking_copy": ([], [_BLOCKING_COPY], ["default"]),
    "free": (["check(cudaMalloc(&spare, SMALL));"], ["check(cudaFree(spare));"], _ANY),
}
_WRONG_WAITS: dict[str, _Wait] = {
    "no_wait": ([], [], _ANY),
    "other_stream": ([], ["check(cudaStreamSynchronize(idle));"], _ANY),
    "early_event": ([_RECORD], ["check(cudaEventSynchronize(event));"], _ANY),
    "other_query": ([], ["while (cudaStreamQuery(idle)) continue;"], _ANY),
    "blocking_copy": ([], [_BLOCKING_COPY], ["nonblocking"]),
}


@dataclass(frozen=True)
class Race:
    name: str
    is_racy: bool
    text: str


def races(per_thread: bool) -> list[Race]:
    return list(_races(per_thread))


def source(all_races: list[Race]) -> str:
    table = ",\n      ".join(f'{{"{it.name}", {it.name}}}' for it in all_races)
    functions = "\n".join(it.text for it in all_races)
    return f'#include "races.h"\n\n{functions}\nCASES({table})\n'


def _races(per_thread: bool) -> Iterator[Race]:
    # A blocking copy waits for a blocking stream only if it is in the legacy stream.
    mode_waits: dict[str, _Wait] = {"legacy_copy": ([], [_BLOCKING_COPY], ["blocking"])}
    right = cycle({**_RIGHT_WAITS, **({} if per_thread else mode_waits)}.items())
    wrong = cycle({**_WRONG_WAITS, **(mode_waits if per_thread else {})}.items())
    # Lengths with no common factor, so that the choices meet in ever new ways.
    streams, launches = cycle([*_ANY, *_ANY[:2]]), cycle([*_LAUNCHES, "stack"])

    def race(
        name: str, steps: list[str], wait: _Wait, memory: str, cover: str, is_racy: bool
    ) -> Race:
        before, after, fitting = wait
        stream, launch = next(it for it in streams if it in fitting), next(launches)
        name = "_".join(["racy" if is_racy else "correct", name, memory, cover, stream, launch])
        lines = []
        for step in steps:
            if step == "WAIT":
                lines += after
            elif step.isupper():
                lines += [*before, f"{step}(words, buffer);", f"check({_LAUNCHES[launch]});"]
            else:
                lines.append(step)
        receives = _RECEIVE in steps or _IRECV in steps
        size = "PART" if cover == "whole" else "4 * PART"
        begin = f"BEGIN({memory}, {size}, {_STREAMS[stream]}, {str(receives).lower()});"
        # Rank 1 gets what a kernel has written, unless the kernel came too late for that.
        is_written = steps[0] == "WRITE"
        lines = [begin.replace(");", f", {'NEW' if is_written else 'OLD'});"), *lines, "END;"]
        body = "".join(f"    {line}\n" for line in lines)
        return Race(name, is_racy, f"static int {name}(void)\n{{\n{body}}}\n")

    none: _Wait = ([], [], _ANY)
    for memory, cover in product(MEMORIES, ("whole", "part")):
        for pattern, steps in _KERNEL_FIRST.items():
            for waits, is_racy in ((wrong, True), (right, False)):
                name, wait = next(waits)
                yield race(f"{pattern}_{name}", steps, wait, memory, cover, is_racy)
        for pattern, (start, kernel) in _TRANSFER_FIRST.items():
            yield race(pattern, [start, kernel, _END], none, memory, cover, True)
            yield race(pattern, [start, _END, kernel], none, memory, cover, False)
        for pattern, steps in _HARMLESS.items():
            if cover == "part" or "INTERIOR" not in steps:
                yield race(pattern, steps, none, memory, cover, False)
