"""On a machine with no RDMA a hazard is latent, and `--as` judges it for another stack."""

import pytest

from harness import particles, routes
from harness.cuda import RAW_OVERLAY
from harness.denials import denied
from harness.paths import MPI_PROGRAMS

LATENT = {("stale-registration", "latent")}
LIKELY = {("stale-registration", "likely")}
MISS_AN_OVERLAY = ("openmpi-1.6", "openmpi-4.0.1", "mvapich2")
HEAR_AN_OVERLAY = ("openmpi-4.1", "openmpi-5", "ucx", "libfabric")


@pytest.fixture(scope="module")
def resized(pinwatch, cuda, mpi):
    return pinwatch.record(mpi.launch(particles.program(cuda, mpi)))


@pytest.fixture(scope="module")
def resized_by_raw_overlay(pinwatch, standin, openmpi):
    job = openmpi.launch(particles.program(standin, openmpi))
    return pinwatch.record(job.with_env(RAW_OVERLAY))


def test_the_resize_pattern_is_latent_and_points_to_as(resized):
    assert particles.RIGHT_DATA in resized.job.stdout
    report = resized.report()
    assert (report.verdicts, report.status) == (LATENT, 0)
    particles.assert_tells_the_story(report, "first-use")
    assert "--as" in resized.analyze().expect(0).stdout


def test_shared_cudart_tells_the_same_story(pinwatch, cuda, openmpi):
    job = openmpi.launch(particles.program(cuda, openmpi, runtime="shared"))
    report = pinwatch.record(job).report()
    assert report.verdicts == LATENT
    particles.assert_tells_the_story(report, "first-use")


@pytest.mark.parametrize("stack", MISS_AN_OVERLAY)
def test_it_is_likely_on_a_stack_that_would_miss_the_free(resized, stack):
    report = resized.report("--as", stack)
    assert (report.verdicts, report.status) == (LIKELY, 1)
    assert all(finding["missing_link"] for finding in report.findings)


@pytest.mark.parametrize("stack", HEAR_AN_OVERLAY)
def test_it_is_silent_on_a_stack_that_would_hear_the_free(resized, stack):
    resized.report("--as", stack).assert_silent()


@pytest.mark.parametrize("stack", sorted({*MISS_AN_OVERLAY, *HEAR_AN_OVERLAY} - {"ucx"}))
def test_every_other_stack_would_miss_a_raw_overlay(resized_by_raw_overlay, stack):
    assert resized_by_raw_overlay.report("--as", stack).verdicts == LIKELY


@pytest.mark.parametrize("stack", ["ucx", "openmpi-5+ucx"])
def test_ucx_would_hear_the_free_itself(resized_by_raw_overlay, stack):
    resized_by_raw_overlay.report("--as", stack).assert_silent()


@pytest.mark.parametrize(
    ("stack", "names"),
    [
        ("openmpi-5", {"OMPI_MCA_mpi_leave_pinned", "UCX_RCACHE_ENABLE", "FI_MR_CACHE_MAX_COUNT"}),
        ("openmpi-5+libfabric", {"OMPI_MCA_mpi_leave_pinned", "FI_MR_CACHE_MAX_COUNT"}),
        ("libfabric+efa", {"FI_MR_CACHE_MAX_COUNT"}),
        ("libfabric+cxi", {"FI_MR_CACHE_MONITOR"}),
    ],
)
def test_the_cure_names_every_cache_in_the_path(resized_by_raw_overlay, stack, names):
    findings = resized_by_raw_overlay.report("--as", stack).findings
    assert {frozenset(finding.settings) for finding in findings} == {frozenset(names)}


@pytest.mark.parametrize("halo", particles.CURED_HALOS)
def test_the_cured_examples_are_silent(pinwatch, cuda, openmpi, halo):
    recording = pinwatch.record(openmpi.launch(particles.program(cuda, openmpi, halo)))
    assert particles.RIGHT_DATA in recording.job.stdout
    recording.report().assert_silent()
    recording.report("--as", "openmpi-4.0.1").assert_silent()


@pytest.mark.parametrize("death", ["kill", "segv"])
def test_a_job_that_dies_just_after_the_hazard_gives_the_same_finding(
    pinwatch, standin, mpi, death
):
    job = mpi.launch(particles.program(standin, mpi).with_arguments("--die", death))
    recording = pinwatch.record(job, status=None)
    assert recording.job.status != 0
    report = recording.report()
    assert report.verdicts == LATENT
    particles.assert_tells_the_story(report, "first-use")


def test_reuse_after_an_ordinary_release_is_silent(pinwatch, builder, mpi):
    # An RTLD_DEEPBIND library goes past every preload. With no cache to say that it heard the
    # release, that looks like a raw system call.
    cases = routes.both_ways(sorted({"pool", *routes.HOOKED_ROUTES} - {"deepbind"}))
    recording = pinwatch.record(mpi.launch(routes.program(builder, mpi, *cases)))
    recording.report().assert_silent()


def test_reuse_after_a_release_around_libc_is_latent(pinwatch, builder, mpi):
    cases = routes.both_ways(("syscall-munmap", "raw-munmap", "raw-fixed", "raw-madvise"))
    recording = pinwatch.record(mpi.launch(routes.program(builder, mpi, *cases)))
    report = recording.report()
    assert report.verdicts == LATENT
    cells = routes.parse_cells(recording.job.stdout)
    assert [case for case in cases if cells[case].findings_among(report.findings)] == cases


@pytest.mark.parametrize("case", ["live-neighbour", "mremap-partly-registered"])
def test_pages_that_stay_are_silent(pinwatch, cuda, openmpi, case):
    program = cuda.program(MPI_PROGRAMS / "no_alarm.c", mpi=openmpi).with_arguments(case)
    recording = pinwatch.record(openmpi.launch(program))
    assert recording.job.stdout == f"{case} ok\n"
    recording.report().assert_silent()
    recording.report("--as", "openmpi-4.0.1").assert_silent()


def test_a_denied_witness_is_a_blind_spot_but_with_no_cache_no_gap(pinwatch, builder, openmpi):
    program = denied(
        builder, routes.program(builder, openmpi, "send:pool"), "vmsplice", "userfaultfd"
    )
    report = pinwatch.record(openmpi.launch(program)).report()
    report.assert_silent()
    for process in report["processes"]:
        assert "witness" in " ".join(process["blind_spots"])


@pytest.mark.gpu
def test_the_real_driver_gives_a_trace_to_keep(pinwatch, real_driver, openmpi, store_trace):
    recording = pinwatch.record(openmpi.launch(particles.program(real_driver, openmpi)))
    assert recording.report("--as", "openmpi-4.0.1").verdicts == LIKELY
    store_trace(recording, "particles")
