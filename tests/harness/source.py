"""Finds source lines, so that tests need not spell out their numbers."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple


class Line(NamedTuple):
    file: str
    """Without its directory."""
    number: int


def marked(path: Path, name: str) -> Line:
    """The one line that ends in `/* mark: NAME */`, or in that language's kind of comment."""
    endings = (f"/* mark: {name} */", f"# mark: {name}", f"! mark: {name}")
    numbers = [number for number, text in _numbered(path) if text.endswith(endings)]
    assert len(numbers) == 1, f"{path} has {len(numbers)} marks named {name}"
    return Line(path.name, numbers[0])


def first_containing(path: Path, code: str) -> Line:
    """For the examples, which users read and which therefore carry no marks."""
    numbers = [number for number, text in _numbered(path) if code in text]
    assert numbers, f"{path} does not contain {code}"
    return Line(path.name, numbers[0])


def _numbered(path: Path) -> enumerate[str]:
    return enumerate(path.read_text().splitlines(), start=1)
