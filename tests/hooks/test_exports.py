"""The library's symbols, which decide whether it disturbs the caches' own hooks."""

import re

import pytest

from harness.process import output_of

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
