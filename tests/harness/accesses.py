"""Writes small programs that load or store one byte of a pending buffer.

Each case has its transfer and its access on lines of its own, so one job can run them all. Its
correct twin touches the same byte after the wait (see tests/programs/access/generated.h).
"""

from __future__ import annotations

import mmap
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from random import Random

from harness.source import Line

FILE = "accesses.c"
PAGE = mmap.PAGESIZE
LARGEST_FOR_WATCHPOINTS = 32
# Registered pages count against `ulimit -l` on the stand-in driver.
LARGEST_REGISTERED = 64 << 10

# Each size, and where in a page its buffer starts. That of 32 bytes lies across two pages.
OFFSETS = {4: 8, 8: 16, 32: PAGE - 16, 100: 24, PAGE: 0, 3 * PAGE: 40, 64 << 10: 0, 4 << 20: 16}
POSITIONS = ("first", "middle", "last")

_BYTES, _TYPED = "buffer, extent(), MPI_BYTE", "buffer, 1, type"
_PEER = "1, 0, WORLD, &request"
_TARGET = "1, 0, 1, type, window"
_START = "; MPI_Start(&request)"
_COPY = 'require(!cudaMemcpyAsync({}, extent(), cudaMemcpy{}, stream), "copy")'


@dataclass(frozen=True)
class Kind:
    name: str
    is_incoming: bool
    start: str


MPI_KINDS = (
    Kind("receive", True, f"MPI_Irecv({_BYTES}, {_PEER})"),
    Kind("send", False, f"MPI_Isend({_BYTES}, {_PEER})"),
    Kind("persistent_receive", True, f"MPI_Recv_init({_BYTES}, {_PEER}){_START}"),
    Kind("persistent_send", False, f"MPI_Send_init({_BYTES}, {_PEER}){_START}"),
    Kind("broadcast_in", True, f"MPI_Ibcast({_BYTES}, 1, WORLD, &request)"),
    Kind("broadcast_out", False, f"MPI_Ibcast({_BYTES}, 0, WORLD, &request)"),
    Kind("get", True, f"MPI_Get({_BYTES}, {_TARGET})"),
    Kind("put", False, f"MPI_Put({_BYTES}, {_TARGET})"),
    # Slabs are the first and the last quarter. A comb has many small blocks.
    Kind("slabs_receive", True, f"MPI_Irecv({_TYPED}, {_PEER})"),
    Kind("slabs_send", False, f"MPI_Isend({_TYPED}, {_PEER})"),
    Kind("comb_receive", True, f"MPI_Irecv({_TYPED}, {_PEER})"),
    Kind("comb_send", False, f"MPI_Isend({_TYPED}, {_PEER})"),
)
CUDA_KINDS = (
    Kind("download", True, _COPY.format("buffer, device", "DeviceToHost")),
    Kind("upload", False, _COPY.format("device, buffer", "HostToDevice")),
)


@dataclass(frozen=True)
class Case:
    kind: Kind
    is_store: bool
    size: int
    memory: str
    position: str

    @property
    def name(self) -> str:
        access = "store" if self.is_store else "load"
        return f"{self.kind.name}_{access}_{self.size}_{self.memory}_{self.position}"

    @property
    def is_forbidden(self) -> bool:
        return self.is_store or self.kind.is_incoming

    @property
    def layout(self) -> tuple[int, int, int]:
        """The count of blocks, their length, and their stride."""
        if self.kind.name.startswith("slabs"):
            return 2, self.size // 4, self.size - self.size // 4
        if self.kind.name.startswith("comb"):
            block = 1 if self.size < 32 else max(8, self.size // 1024)
            return self.size // (2 * block), block, 2 * block
        return 1, self.size, self.size

    @property
    def touched(self) -> int:
        blocks, block, stride = self.layout
        index = (0, blocks * block // 2, blocks * block - 1)[POSITIONS.index(self.position)]
        return index // block * stride + index % block

    def must_name_its_line(self, has_watchpoints: bool) -> bool:
        _, block, stride = self.layout
        block_start = OFFSETS[self.size] + self.touched // stride * stride
        page_start = (OFFSETS[self.size] + self.touched) // PAGE * PAGE
        is_in_whole_page = block_start <= page_start and page_start + PAGE <= block_start + block
        return is_in_whole_page or (has_watchpoints and self.size <= LARGEST_FOR_WATCHPOINTS)


def mpi_cases() -> list[Case]:
    return _crossed(MPI_KINDS, ("stack", "heap", "static", "pinned"))


def cuda_cases() -> list[Case]:
    cases = _crossed(CUDA_KINDS, ("pinned", "registered"))
    return [it for it in cases if it.memory == "pinned" or it.size <= LARGEST_REGISTERED]


def sample(cases: Sequence[Case]) -> list[Case]:
    """One memory and position for each kind, size and forbidden access."""
    groups: dict[tuple[Kind, bool, int], list[Case]] = {}
    for case in cases:
        if case.is_forbidden:
            groups.setdefault((case.kind, case.is_store, case.size), []).append(case)
    return list(map(Random(1).choice, groups.values()))


def _crossed(kinds: Sequence[Kind], memories: Sequence[str]) -> list[Case]:
    return [Case(*it) for it in product(kinds, (False, True), OFFSETS, memories, POSITIONS)]


class Source:
    """The text of a program, and the lines of each case's transfer and access."""

    def __init__(self, header: str, cases: Sequence[Case]):
        self._lines = [f'#include "{header}"']
        self.transfers: dict[Case, Line] = {}
        self.accesses: dict[Case, Line] = {}
        for case in cases:
            start = f"void start_{case.name}(unsigned char *buffer)"
            self.transfers[case] = self._define(start, case.kind.start)
            # The access is the one instruction of its line, so an address off by one shows.
            touch = f"int touch_{case.name}(volatile unsigned char *byte)"
            statements = ("*byte = STORED", "return 0") if case.is_store else ("return *byte",)
            self.accesses[case] = self._define(touch, *statements)
        self._lines += ["static const struct access_case cases[] = {", *map(_entry, cases), "};"]
        self.text = "\n".join([*self._lines, "MAIN(cases)", ""])

    def _define(self, head: str, *statements: str) -> Line:
        self._lines += [f"static {head}", "{"]
        first = Line(FILE, len(self._lines) + 1)
        self._lines += [*(f"    {it};" for it in statements), "}"]
        return first


def _entry(case: Case) -> str:
    names = (f'"{case.name}"', f"start_{case.name}", f"touch_{case.name}")
    flags = (int(case.kind.is_incoming), int(case.is_store), case.memory.upper())
    place = (OFFSETS[case.size], *case.layout, case.touched)
    return f"    {{{', '.join(map(str, (*names, *flags, *place)))}}},"
