"""Each command leads with what its reader came for, and leaves out what does not apply."""

import json

import pytest

from harness.corpus.entries import Entry
from harness.hazards import HAZARDS, Program
from harness.process import Command, run
from harness.stack_doctor import CUDA_ROUTE, ROUTES, STORED_PROFILE


def conclusion(text):
    return " ".join(text.split("\n\n")[0].split())


def test_doctor_leads_with_its_conclusion_and_then_the_cure(pinwatch):
    text = pinwatch("doctor", "--load", STORED_PROFILE).expect(1).stdout
    assert conclusion(text) == (
        "Conclusion: doctor found 1 problem. Open MPI 4.1.4 silently delivers wrong data after 8 "
        "of the 16 ways of releasing a buffer that doctor tested."
    )
    assert text.index("UCX_RCACHE_ENABLE=n") < text.index("\nMPI stack") < text.index("\nMachine")


@pytest.mark.parametrize(
    ("outcomes", "status", "expected"),
    [
        ({CUDA_ROUTE: "untested"}, 0, "correct data over RDMA after each of the 15 ways"),
        ({"punch": "hung"}, 1, "hangs or crashes after 1 of the 16 ways"),
        ({"pool": "corrupt"}, 1, "wrong data even when no buffer is released"),
        ({"pool": "hung"}, 3, "could not show whether"),
    ],
)
def test_the_conclusion_follows_the_results(pinwatch, tmp_path, outcomes, status, expected):
    profile, outcomes = (
        json.loads(STORED_PROFILE.read_text()),
        dict.fromkeys(ROUTES, "ok") | outcomes,
    )
    for result in profile["stack"]["as_configured"]["routes"]:
        result["send"] = result["recv"] = outcomes[result["route"]]
    (tmp_path / "profile.json").write_text(json.dumps(profile))
    text = pinwatch("doctor", "--load", tmp_path / "profile.json").expect(status).stdout
    assert expected in conclusion(text)


def test_doctor_without_rdma_says_so_first_and_names_no_cache_setting(pinwatch, openmpi):
    text = run(pinwatch.wrap(openmpi.launch(Command([])), "doctor")).expect(3).stdout
    assert "could not show whether Open MPI" in conclusion(text)
    assert "mpi_leave_pinned" not in text


@pytest.fixture(scope="module")
def record(pinwatch, builder, openmpi):
    def record(source):
        job = Program(HAZARDS / source).job(builder, openmpi, "corrected")
        return pinwatch.record(job.with_env({"PINWATCH_MEMORY": "1"}))

    return record


@pytest.fixture(scope="module")
def static(record):
    """It receives into a static variable, and allocates nothing."""
    return record("freed_request.c")


@pytest.fixture(scope="module")
def on_stack(record):
    return record("correct_stacks.c")


def test_dump_lists_the_programs_events_first_and_loses_none(pinwatch, static):
    text = pinwatch("dump", static.directory, "--rank", "0").expect(0).stdout
    own, rest = text.split("pinwatch's own counters:\n")
    own, rest = own.splitlines()[1:-1], rest.splitlines()
    assert any("MPI_Irecv" in line for line in own)
    assert not any("MPI_Init" in line or " account " in line for line in own)
    assert any("MPI_Init" in line for line in rest)
    sequence = [event["seq"] for event in static.events(options=("--rank", "0"))]
    assert sorted(int(line.split()[0]) for line in own + rest) == sequence


def test_memory_lists_the_programs_calls_before_the_start_up(pinwatch, static, on_stack):
    def rows(recording):
        text = pinwatch("memory", recording.directory).expect(0).stdout
        own, rest = text.split("\n\n")[0].split("  libraries' start-up")
        assert "MPI_Init" in rest
        return own.splitlines()[2:]

    assert any("malloc in fiber_in_heap" in row for row in rows(on_stack))
    assert rows(static) == []


def test_a_pending_buffer_on_the_stack_is_a_blind_spot(static, on_stack):
    def is_told(recording):
        return "inlined" in " ".join(recording.report()["processes"][0]["blind_spots"])

    assert (is_told(on_stack), is_told(static)) == (True, False)


def advice(unpacked, name, rule):
    result = unpacked(Entry(1, name)).run("analyze", "--format", "json").expect(1)
    findings = [it for it in json.loads(result.stdout)["findings"] if it["rule"] == rule]
    assert findings
    return " ".join(text for it in findings for text in (it["cause"], *it["fixes"]))


def test_only_a_job_with_a_cache_is_told_to_turn_it_off(unpacked):
    assert "cache off" in advice(unpacked, "corrupt-message/stale-mpich", "corrupt-message")
    assert "registration" not in advice(unpacked, "other/all-corrupted", "corrupt-message")


def test_a_job_without_ucx_gets_no_setting_of_ucx(unpacked):
    assert "UCX" not in advice(unpacked, "memory-kind-changed/to-device", "memory-kind-changed")
