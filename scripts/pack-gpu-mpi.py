#!/usr/bin/env python3
"""pack-gpu-mpi.py OUT.txz: pack conda-forge's CUDA-aware Open MPI 5 with UCX, and MVAPICH 4.1.

The archive has 28 MiB, for a machine with a GPU and perhaps no network. Unpack it in
target/gpu-mpi there. The GPU tests then use it, and so does scripts/with-gpu-mpi.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Library:
    name: str
    cuda: str
    packages: list[str]
    files: list[str]
    """Patterns. The shared libraries that these need are added."""
    wrappers: dict[str, str]
    """Commands of our own, since the packaged ones name the prefix where they were installed."""


_COMMON = [
    "lib/ucx/libuc[mt]_cuda.so*",
    "lib/ucx/libuct_cma.so*",
    "include/mpi*.h",
    "lib/libmpi.so*",
]
_MPICC = {
    "mpicc": 'gcc "$@" -I"$prefix/include" -L"$prefix/lib" -Wl,--allow-shlib-undefined -lmpi',
}
_FROM_THE_HOST = ("libstdc++", "libgcc_s", "libcuda.")

LIBRARIES = [
    Library(
        "openmpi",
        "13.0",
        ["openmpi=5.0.11", "ucx=1.22", "cuda-cudart"],
        [
            *(
                f"bin/{it}"
                for it in ("mpirun", "prterun", "prted", "prte", "ompi_info", "ucx_info")
            ),
            *("lib/openmpi/mca_*.so", "lib/pmix/*.so", "include/openmpi/mpiext/*.h"),
            *("share/openmpi/*.txt", "share/prte/**/*", "share/pmix/*.txt", "etc/*.conf"),
        ],
        _MPICC,
    ),
    Library(
        "mvapich",
        "12.9",
        ["mvapich=4.1=shs_cuda*"],
        ["bin/mpiexec.hydra", "bin/hydra_pmi_proxy"],
        {
            **_MPICC,
            "mpirun": '"$prefix/bin/mpiexec.hydra" -launcher fork -localhost 127.0.0.1 "$@"',
        },
    ),
]


def add(source: Path, prefix: Path, stage: Path) -> None:
    copy = stage / source.relative_to(prefix)
    if os.path.lexists(copy):
        return
    copy.parent.mkdir(parents=True, exist_ok=True)
    if source.is_symlink():
        copy.symlink_to(os.path.relpath(source.resolve(), source.parent))
        return add(source.resolve(), prefix, stage)
    shutil.copy(source, copy)
    # Both tools refuse what is no ELF file, which then stays as it is.
    subprocess.run(["strip", "--strip-debug", copy], capture_output=True, check=False)
    dynamic = subprocess.run(["readelf", "-d", source], capture_output=True, text=True, check=False)
    for name in re.findall(r"NEEDED.*\[(.*)\]", dynamic.stdout):
        if (prefix / "lib" / name).exists() and not name.startswith(_FROM_THE_HOST):
            add(prefix / "lib" / name, prefix, stage)


def install(library: Library, prefix: Path, stage: Path) -> None:
    subprocess.run(
        ["micromamba", "create", "-q", "-y", "-p", prefix, "-c", "conda-forge", *library.packages],
        env={**os.environ, "CONDA_OVERRIDE_CUDA": library.cuda},
        check=True,
    )
    for pattern in _COMMON + library.files:
        for path in prefix.glob(pattern):
            if not path.is_dir():
                add(path, prefix, stage)
    for name, command in library.wrappers.items():
        wrapper = stage / "bin" / name
        wrapper.write_text(f'#!/bin/sh\nprefix=$(dirname "$0")/..\nexec {command}\n')
        wrapper.chmod(0o755)


def main(archive: str) -> None:
    with tempfile.TemporaryDirectory() as work:
        stage = Path(work, "stage")
        for library in LIBRARIES:
            install(library, Path(work, library.name).resolve(), stage / library.name)
        # Both have these 35 MB.
        for twin in (stage / "mvapich/lib").glob("libicu*"):
            if not twin.is_symlink() and (stage / "openmpi/lib" / twin.name).exists():
                twin.unlink()
                twin.symlink_to(f"../../openmpi/lib/{twin.name}")
        subprocess.run(["tar", "-C", stage, "-I", "xz -3", "-cf", archive, "."], check=True)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
