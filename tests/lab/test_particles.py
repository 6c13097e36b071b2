"""The particle example over RDMA: it goes wrong, pinwatch says why, and the cures work."""

import pytest

from harness import particles, shared_analysis
from harness.cuda import RAW_OVERLAY
from harness.lab import CACHING_STACKS, Job, mpi_of
from harness.process import Command, run
from harness.selection import selected_values

pytestmark = pytest.mark.lab

CONFIRMED = {("stale-registration", "confirmed")}
QUICK_STACKS = ("openib", "mpich")


def for_variants(*variants, quick=QUICK_STACKS):
    cases = [
        pytest.param(
            (stack, variant),
            id=f"{stack}-{variant}",
            marks=() if stack in quick else pytest.mark.full,
        )
        for stack in CACHING_STACKS
        for variant in variants
    ]
    return pytest.mark.parametrize("case", cases)


@pytest.fixture(scope="module")
def command(lab, standin):
    def make(stack, variant):
        halo = variant if variant in particles.CURED_HALOS else particles.FAULTY_HALO
        program = particles.program(standin, mpi_of(stack), halo)
        if variant in ("kill", "segv"):
            program = program.with_arguments("--die", variant)
        return lab.launch(stack, program).with_env({} if variant == "heard" else RAW_OVERLAY)

    return make


@pytest.fixture(scope="module")
def runs(request, lab, command):
    return lab.run({case: Job(command(*case)) for case in selected_values(request, "case")})


@pytest.fixture(scope="module")
def reruns_with_printed_settings(lab, command, runs):
    jobs = {}
    for case, recording in runs.items():
        if case[1] == "faulty":
            cures = [finding.settings for finding in recording.report().findings]
            assert cures, recording.job
            assert all(cure == cures[0] for cure in cures)
            jobs[case] = Job(command(*case).with_env(cures[0]))
    return lab.run(jobs)


@for_variants("faulty")
def test_the_wrong_data_is_confirmed_at_its_source_lines(runs, case):
    assert particles.WRONG_DATA in runs[case].job.expect(0).stdout
    report = runs[case].report()
    assert (report.verdicts, report.status) == (CONFIRMED, 1)
    particles.assert_tells_the_story(report, "registration")


@for_variants("faulty")
def test_the_finding_gives_cause_fault_and_cures(runs, case):
    text = runs[case].analyze().expect(1).stdout
    for finding in runs[case].report().findings:
        assert finding["cause"]
        assert finding["fault"]
        fixes = " ".join(finding["fixes"])
        assert "cudaHostRegister" in fixes
        for setting in finding["settings"]:
            assert setting in fixes
            assert setting in text
        if case[0] == "openib":
            assert finding.settings == {"OMPI_MCA_mpi_leave_pinned": "0"}


@for_variants("faulty")
def test_a_shared_analysis_joins_the_peers_keys_too(pinwatch, openmpi, runs, case, tmp_path):
    task = Command([pinwatch.binary, "analyze", runs[case].directory, "--parts", tmp_path])
    run(openmpi.launch(task)).expect(0)
    shared_analysis.assert_merges_to_the_same(runs[case], tmp_path)


@for_variants("faulty")
def test_the_printed_setting_cures_it(reruns_with_printed_settings, case):
    rerun = reruns_with_printed_settings[case]
    assert particles.RIGHT_DATA in rerun.job.expect(0).stdout
    report = rerun.report()
    report.assert_silent()
    assert {process["cache"] for process in report["processes"]} == {"off"}


@for_variants(*particles.CURED_HALOS)
def test_the_printed_code_change_cures_it(runs, case):
    assert particles.RIGHT_DATA in runs[case].job.expect(0).stdout
    runs[case].report().assert_silent()


@for_variants("heard", quick=("openib",))
def test_a_free_that_the_cache_hears_raises_no_alarm(runs, case):
    assert particles.RIGHT_DATA in runs[case].job.expect(0).stdout
    report = runs[case].report()
    assert (report.alarms, report.status) == ([], 0)


@for_variants("kill", "segv")
def test_a_job_that_dies_just_after_the_hazard_gives_the_same_finding(runs, case):
    job = runs[case].job
    assert job.status != 0
    assert "step 2" in job.stdout
    assert "step 3" not in job.stdout
    report = runs[case].report()
    assert (report.verdicts, report.status) == (CONFIRMED, 1)
    particles.assert_tells_the_story(report, "registration")
