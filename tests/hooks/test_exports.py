"""The library's symbols, which decide whether it disturbs the caches' own hooks."""

import re

import pytest

from harness import extras
from harness.paths import ROOT
from harness.process import output_of

LOOKUP = "interposer/src/hooks/cuda/lookup.rs"
PATCHED_BY_CACHES = (
    "mmap",
    "mmap64",
    "munmap",
    "mremap",
    "madvise",
    "shmat",
    "shmdt",
    "brk",
    "sbrk",
)


@pytest.fixture(scope="module")
def exports(pinwatch):
    """(version, name) pairs. objdump puts a version that is not the default in parentheses."""
    lines = output_of("objdump", "-T", pinwatch.library()).splitlines()
    return [tuple(line.split()[-2:]) for line in lines if re.match(r"[0-9a-f]{16} (?!.*UND)", line)]


@pytest.mark.parametrize("function", PATCHED_BY_CACHES)
def test_memory_calls_are_hidden_from_dlsym(exports, function):
    assert [version for version, name in exports if name == function] == ["(GLIBC_2.2.5)"]


def test_it_links_neither_mpi_nor_cuda_nor_verbs(pinwatch):
    needed = re.findall(r"NEEDED\s+(\S+)", output_of("objdump", "-p", pinwatch.library()))
    assert "libc.so.6" in needed
    base_system = r"(libc|libdl|libm|libpthread|librt|libgcc_s|ld-linux-x86-64)\.so\.\d"
    assert [library for library in needed if not re.fullmatch(base_system, library)] == []


QUEUES_OR_WAITS = re.compile(
    r"cuMem(cpy|set)|cuLaunch|cuGraph[A-Z].*(Add|Set|Update)|.*Synchronize"
)
NEEDS_NO_HOOK = re.compile(
    r"""
    cuStream(Get|Is|SetAttribute|CopyAttributes)            # No work, and no wait.
    | cuGraphAdd(Dependencies|EmptyNode) | cuStreamUpdateCaptureDependencies  # A graph is one step.
    | cuGraphKernelNodeSetAttribute
    | cuGraph(Exec)?(BatchMemOp|Event|External|Host)\w*Set  # Its graph is not looked into.
    """,
    re.VERBOSE,
)


def test_every_driver_call_that_queues_or_waits_is_hooked(exports):
    extras.install("cuda-headers")
    header = next((ROOT / "target/cuda-headers").rglob("cuda.h")).read_text()
    (known,) = re.findall(r"KNOWN_VERSION: i32 = (\d+)", (ROOT / LOOKUP).read_text())
    assert f"#define CUDA_VERSION {known}\n" in header
    renamed = re.findall(r"#define (cu\w+)\s+(?:__CUDA_API_(PT..)\()?(cu\w+)", header)
    symbols = {name: {to, f"{to}_{mode.lower()}".rstrip("_")} for name, mode, to in renamed}
    wanted = {
        symbol
        for name, parameters in re.findall(r"CUDAAPI\s+(cu\w+)\s*\((.*?)\);", header, re.DOTALL)
        if QUEUES_OR_WAITS.match(name) or re.search(r"\bCUstream\b", parameters)
        if not NEEDS_NO_HOOK.match(name)
        for symbol in symbols.get(name, [name])
    }
    assert len(wanted) > 150
    assert sorted(wanted - {name for _, name in exports}) == []
