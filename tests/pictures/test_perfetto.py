"""What a real reader makes of `--format perfetto`."""

import json

import pytest

from harness.cuda_tables import PROGRAMS
from harness.hazards import HAZARDS, VERIFY, Program


def read(viewer, trace):
    """What is said of the whole run, and each rank's process."""
    processes = viewer.read(trace.analyze("--format", "perfetto").expect(0, 1).stdout)
    return processes.pop("pinwatch"), list(processes.values())


def on(track, process):
    return sorted((it for it in process if it["track"] == track), key=lambda it: it["start"])


def test_a_registration_outlasts_its_pages(viewer, registered):
    run, (rank,) = read(viewer, registered)
    address = registered.report().findings[0].event("use")["address"]
    old, new = (it for it in on("pages", rank) if it["args"]["address"] == address)
    assert new["name"] == f"mapped memory, generation 2: 1 MiB at {address}"
    (registration,), (stale,) = on("registrations", rank), on("stale", rank)
    (copy,) = (it for it in on("GPU copies", rank) if it["args"]["address"] == address)
    assert old["start"] < registration["start"] < old["end"] < new["start"] < copy["start"]
    assert (stale["start"], stale["end"]) == pytest.approx((old["end"], registration["end"]))
    assert copy["end"] < registration["end"]

    (finding,) = on("findings", rank)
    assert finding["name"].startswith("confirmed[stale-cuda-registration]")
    assert (finding["start"], finding["end"]) == pytest.approx((old["start"], copy["start"]))
    assert finding["args"]["cures"]
    assert "1 finding (1 confirmed)" in [it["name"] for it in run]


def test_each_rank_is_a_process_with_its_pinned_bytes(viewer, resized):
    _, ranks = read(viewer, resized)
    events = json.loads(resized.analyze("--format", "perfetto").stdout)["traceEvents"]
    counts = [(it["pid"], it["args"]["bytes"]) for it in events if it["ph"] == "C"]
    peaks = [process["peak_pinned_bytes"] for process in resized.report()["processes"]]
    assert list(dict(sorted(counts)).values()) == peaks == [8 << 20] * 2
    for rank in ranks:
        assert {"MPI_Isend", "MPI_Irecv"} == {it["args"]["call"] for it in on("transfers", rank)}
        assert not any(it["depth"] for it in rank)


def assert_every_step_has_a_time(viewer, trace):
    findings, (run, ranks) = trace.report().findings, read(viewer, trace)
    assert len(on("findings", run)) == len(findings) > 0
    drawn = {it["name"] for rank in ranks for it in on("steps", rank)}
    for finding in findings:
        steps = [it for it in enumerate(finding["events"], 1) if it[1]["address"] != "0x0"]
        assert {f"step {number}: {step['label']}" for number, step in steps} <= drawn


def faults_of(program):
    """By default, one case that joins ranks and one that crashes."""
    for number, case in enumerate(case for case in program.cases if case.level):
        is_quick = number == 0 and program.rule in ("stale-ipc-handle", "use-after-release")
        marks = () if is_quick else pytest.mark.full
        yield pytest.param(program, case, id=f"{program.name}-{case.name}", marks=marks)


@pytest.mark.parametrize(("program", "case"), [it for of in PROGRAMS for it in faults_of(of)])
def test_the_steps_of_a_cuda_fault_are_placed(viewer, pinwatch, standin, openmpi, program, case):
    job = program.job(standin, openmpi if program.uses_mpi else None, case)
    job = job.with_env(VERIFY if case.needs_verify else {})
    assert_every_step_has_a_time(viewer, pinwatch.record(job, status=None))


@pytest.mark.parametrize(
    ("source", "cases"),
    [
        ("freed.c", ["tiny_receive", "inside_block", "unmapped"]),
        ("modified.c", ["small", "refill"]),
    ],
)
def test_the_steps_of_mpi_faults_are_placed(viewer, pinwatch, builder, openmpi, source, cases):
    job = Program(HAZARDS / source).job(builder, openmpi, "faulty", *cases).with_env(VERIFY)
    assert_every_step_has_a_time(viewer, pinwatch.record(job))
