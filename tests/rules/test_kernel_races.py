"""Kernels beside MPI transfers: the programs of harness/races.py, with and without --verify."""

import pytest

from harness import races
from harness.cuda_cases import build
from harness.gpu_mpi import STACKS, gpu_mpi
from harness.mpi import system_mpi
from harness.paths import CUDA_PROGRAMS

RULES = {"unsynchronized-gpu-work", "overlapping-buffers", "modified-in-flight", "corrupt-message"}
MODES = ["legacy", "per-thread"]


@pytest.fixture(
    scope="module",
    params=["standin", *(pytest.param(stack, marks=pytest.mark.gpu) for stack in STACKS)],
)
def stack(request):
    if request.param == "standin":
        return request.getfixturevalue("standin"), system_mpi("openmpi")
    return request.getfixturevalue("real_driver"), gpu_mpi(request.param)


@pytest.fixture(scope="module", params=MODES)
def run_races(request, stack, pinwatch, tmp_path_factory):
    """Gives the names of the racy or the correct programs, the job's output, and the report."""
    cuda, mpi = stack
    is_per_thread = request.param == "per-thread"
    all_races = races.races(is_per_thread)
    source = tmp_path_factory.mktemp("races") / "races.c"
    source.write_text(races.source(all_races))
    mode = ["-DCUDA_API_PER_THREAD_DEFAULT_STREAM"] if is_per_thread else []
    program = build(source, cuda, mpi, f"-I{CUDA_PROGRAMS}", *mode)

    def run(is_racy, verify):
        names = [it.name for it in all_races if it.is_racy == is_racy]
        job = mpi.launch(program.with_arguments(*names))
        recording = pinwatch.record(job.with_env({"PINWATCH_VERIFY": "1"} if verify else {}))
        return names, recording.job.stdout, recording.report()

    return run


def failing_the_gate(names, report):
    gating = [it for it in report.findings if it["level"] != "latent"]
    assert {it["rule"] for it in gating} <= RULES
    frames = [frame for it in gating for event in it["events"] for frame in event["stack"]]
    return set(names) & {frame.get("function") for frame in frames}


def test_verify_finds_each_race_or_lists_it_as_undecided(run_races):
    names, _, report = run_races(is_racy=True, verify=True)
    missed = set(names) - failing_the_gate(names, report)
    print(f"found {len(names) - len(missed)} of {len(names)}; missed {sorted(missed)}")
    assert len(names) >= 40
    assert len(missed) <= len(names) / 10
    # A message that lands while the kernel runs explains the change as well as the kernel does.
    assert missed <= {it for it in names if "irecv" in it and "_part_" in it}
    blind_spots = " ".join(report["processes"][0]["blind_spots"])
    assert not missed or "checksums could not show" in blind_spots


def test_a_kernel_that_must_conflict_is_found_by_default(run_races):
    names, _, report = run_races(is_racy=True, verify=False)
    under_a_whole_receive = {it for it in names if "recv" in it and "whole" in it}
    assert failing_the_gate(names, report) == under_a_whole_receive
    assert any("--verify would tell" in (it["missing_link"] or "") for it in report.findings)


@pytest.mark.parametrize("verify", [False, True], ids=["plain", "verified"])
def test_the_correct_programs_are_unchanged_and_pass(run_races, verify):
    names, output, report = run_races(is_racy=False, verify=verify)
    assert all(f"{name} ok\n" in output for name in names), output
    assert failing_the_gate(names, report) == set()
    assert report.status == 0
    # Only --verify can tell that a kernel which was given a send's buffer just reads it.
    assert not (verify and report.findings)
