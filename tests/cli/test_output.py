"""What `analyze` and `dump` print."""

import json

import pytest

from harness import particles
from harness.paths import PARTICLES
from harness.source import first_containing


@pytest.fixture(scope="module")
def trace(pinwatch, standin, openmpi):
    return pinwatch.record(openmpi.launch(particles.program(standin, openmpi)))


def test_text_tells_the_story_in_order_at_source_lines(trace):
    def place(file, code):
        return "{}:{}".format(*first_containing(PARTICLES / file, code))

    allocation = place("halo.c", "cudaHostAlloc(&halo->outgoing")
    release = place("halo.c", "cudaFreeHost(halo->outgoing")
    use = place("particles.c", "MPI_Isend(")
    result = trace.analyze().expect(0)
    assert result.stderr == ""
    assert "cudaFreeHost" in result.stdout
    rest = result.stdout
    for step in ("stale-registration", allocation, use, release, allocation, use):
        assert step in rest, result.stdout
        rest = rest.partition(step)[2]


def test_json_has_the_promised_fields(trace):
    report = trace.report()
    assert (report["schema"], report["complete"], report["incomplete"]) == (1, True, [])
    assert len(report.findings) == 2
    for finding in report.findings:
        assert finding["job"] == report["processes"][0]["job"]
        assert finding["count"] >= len(finding["ranks"])
        assert all(finding[field] for field in ("message", "cause", "fault", "fixes"))
        release = finding.event("release")
        assert release["length"] == 4 << 20
        assert release.address in finding.addresses
        assert release.line in release.stack_lines


def test_output_goes_to_a_file(trace, tmp_path):
    path = tmp_path / "report.json"
    assert trace.analyze("--format", "json", "--output", path).expect(0).stdout == ""
    assert json.loads(path.read_text()) == trace.report()


def test_dump_selects_a_rank_and_keeps_its_order(trace):
    events = trace.events(options=("--rank", "1"))
    assert events == [event for event in trace.events() if event["rank"] == 1]
    sequence = [event["seq"] for event in events]
    assert sequence == sorted(sequence)
    assert events


def test_dump_gives_the_history_of_one_address(pinwatch, trace):
    send = next(e for e in trace.events("transfer") if (e["rank"], e["call"]) == (0, "MPI_Isend"))
    options = ("--rank", "0", "--address", hex(send.address + 100))
    history = trace.events("allocation", "free", options=options)
    calls = [event["call"] for event in history if event["call"].startswith("cu")]
    assert calls == ["cuMemHostAlloc", "cuMemFreeHost"] * 3

    text = pinwatch("dump", trace.directory, *options).expect(0).stdout
    assert send["address"] in text
    assert "MPI_Isend" in text
    assert "MPI_Irecv" not in text
