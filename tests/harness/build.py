"""Compiles test programs, each variant once per session."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from pathlib import Path

from harness.mpi import Mpi
from harness.process import Command, Word, run

WARNINGS = ("-Wall", "-Wextra", "-Werror")

_LANGUAGES = {".c": "c", ".cc": "c++", ".cpp": "c++", ".f": "fortran", ".f90": "fortran"}
_COMPILERS = {"c": "gcc", "c++": "g++", "fortran": "gfortran"}


class Builder:
    def __init__(self, directory: Path, flags: Sequence[Word] = (), tool_prefix: str = ""):
        """`flags` go to every program and library. `tool_prefix` names cross compilers."""
        self._tool_prefix = tool_prefix
        self.directory = directory
        self._flags = flags
        self._built: dict[str, Path] = {}

    def program(self, *sources: Path, mpi: Mpi | None = None, flags: Sequence[Word] = ()) -> Path:
        """An executable named after the first source, whose suffix gives the language."""
        return self.compile(
            self._command_line(sources, mpi, [*self._flags, *flags]), sources[0].stem
        )

    def library(self, *sources: Path, mpi: Mpi | None = None, flags: Sequence[Word] = ()) -> Path:
        command = self._command_line(sources, mpi, ["-shared", "-fPIC", *self._flags, *flags])
        return self.compile(command, f"{sources[0].stem}.so")

    def compile(self, command: Command, name: str) -> Path:
        """Runs any compiler's command line, which lacks only its `-o`."""
        key = f"{name} {command}"
        if key not in self._built:
            directory = Path(tempfile.mkdtemp(prefix=f"{name}-", dir=self.directory))
            directory.chmod(0o755)  # for the lab's unprivileged user
            run(command.with_arguments("-o", name), cwd=directory).expect(0)
            self._built[key] = directory / name
        return self._built[key]

    def _command_line(
        self, sources: Sequence[Path], mpi: Mpi | None, flags: Sequence[Word]
    ) -> Command:
        language = _LANGUAGES[sources[0].suffix.lower()]
        compiler = (
            mpi.compiler(language) if mpi else Command([self._tool_prefix + _COMPILERS[language]])
        )
        # Open MPI's obsolete C++ bindings do not compile without warnings.
        defines = ["-DOMPI_SKIP_MPICXX"] if language == "c++" else []
        link_flags = mpi.link_flags if mpi else ()
        return compiler.with_arguments(
            "-g", "-O1", *WARNINGS, *defines, *sources, *flags, *link_flags
        )
