"""On aarch64 the library links with lld if there is one, and otherwise with GNU ld."""

import os
import re
from pathlib import Path

import pytest

from harness.paths import ROOT, SCRIPTS
from harness.process import Command, output_of, run

pytestmark = pytest.mark.full

LIBRARY = ROOT / "target/aarch64-unknown-linux-gnu/debug/libpinwatch_interposer.so"
# The build script looks for lld under the directory that this names.
RUSTC_WITHOUT_LLD = """#!/bin/sh
if [ "$*" = --print=sysroot ]; then echo /nonexistent; else exec rustc "$@"; fi
"""


def path_without_lld(directory: Path) -> str:
    directory.mkdir()
    for place in map(Path, os.environ["PATH"].split(os.pathsep)):
        for program in place.absolute().glob("*"):
            link = directory / program.name
            if program.name != "ld.lld" and not link.is_symlink():
                link.symlink_to(program)
    return str(directory)


def linked(settings: dict[str, str]) -> tuple[bool, set[tuple[str, ...]]]:
    """Whether lld made the library, and the version and name of each function that it exports."""
    cargo = Command([SCRIPTS / "cargo-aarch64"], settings)
    for step in ("clean", "build"):
        run(cargo.with_arguments(step, "-p", "pinwatch-interposer"), timeout=1800).expect(0)
    lines = output_of("aarch64-linux-gnu-objdump", "-T", LIBRARY).splitlines()
    exports = {tuple(it.split()[-2:]) for it in lines if re.match(r"\w{16} g(?!.*\*ABS)", it)}
    return "Linker: LLD" in output_of("readelf", "-p", ".comment", LIBRARY), exports


def test_both_linkers_give_the_same_exports(tmp_path):
    rustc = tmp_path / "rustc"
    rustc.write_text(RUSTC_WITHOUT_LLD)
    rustc.chmod(0o755)
    is_llds, exports = linked({})
    assert is_llds
    assert ("(GLIBC_2.17)", "munmap") in exports
    settings = {"RUSTC": str(rustc), "PATH": path_without_lld(tmp_path / "bin")}
    assert linked(settings) == (False, exports)
