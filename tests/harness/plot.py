"""Reads bars and ribbons off the plot of a report."""

import pytest

GENERATIONS = ("first", "even", "odd")


def extents(picture, y):
    """Where each colour first and last shows in a row."""
    found: dict[str, tuple[float, float]] = {}
    for colour, left, right in picture.row(y):
        found[colour] = (found.get(colour, (left,))[0], right)
    return found


def bars(picture):
    row = extents(picture, picture.centre("#plot")[1] + 100)
    return {colour: extent for colour, extent in row.items() if colour in GENERATIONS}


def assert_a_registration_reaches_across_generations(picture):
    old, new = bars(picture)["first"], bars(picture)["even"]
    assert old[1] < new[0]
    y = next(top for colour, top, _ in picture.column(new[0] + 9) if colour == "stale") + 2
    ribbon = extents(picture, y)
    assert old[0] < ribbon["registration"][0] < old[1]
    assert ribbon["stale"][0] == pytest.approx(old[1], abs=4)
    assert ribbon["stale"][1] >= new[1]
