"""Device memory that is freed or remapped under a network registration. The adapter is a mock."""

import pytest

from harness.hazards import VERBS_PROGRAMS
from harness.paths import CUDA_PROGRAMS
from harness.source import marked

SOURCE = VERBS_PROGRAMS / "device_memory.c"
FAULTS = {
    "freed": ("plain", "free-block"),
    "dma-buf": ("dma-buf", "unmap"),
    "mlx5": ("mlx5", "unmap"),
    "extended": ("extended", "unmap"),
}
CORRECT = ("deregistered", "same-pages", "pooled", "beside-a-neighbour")


@pytest.fixture(scope="module")
def program(builder, cuda):
    mock = builder.library(VERBS_PROGRAMS / "mock_verbs.c")
    return cuda.program(SOURCE, flags=["-Xlinker", mock, "-lcuda"])


@pytest.mark.parametrize("case", FAULTS)
def test_a_use_of_the_key_is_confirmed(pinwatch, program, case):
    (finding,) = pinwatch.record(program.with_arguments(case)).report().findings
    registration, release = FAULTS[case]
    assert (finding["rule"], finding["level"]) == ("stale-registration", "confirmed")
    assert finding.event("registration").line == marked(SOURCE, registration)
    assert finding.event("release").line == marked(CUDA_PROGRAMS / "remapping.h", release)


def test_pages_that_stay_or_come_back_are_no_release(pinwatch, program):
    recording = pinwatch.record(program.with_arguments(*CORRECT))
    assert recording.job.stdout == "".join(f"{case} ok\n" for case in CORRECT)
    recording.report().assert_silent()


@pytest.mark.parametrize(
    ("cases", "words"),
    [
        (["pooled"], ["its pool"]),
        (["beside-a-neighbour"], ["same 2 MiB"]),
        (["deregistered-first", "last-of-its-unit", "deregistered", "same-pages"], []),
    ],
)
def test_pages_that_are_only_taken_to_stay_are_listed(pinwatch, program, cases, words):
    report = pinwatch.record(program.with_arguments(*cases)).report()
    report.assert_silent()
    assert [it for it in ("its pool", "same 2 MiB") if report.blind_spots(it)] == words
