"""`doctor` agrees with the matrix that test_matrix.py measures with a linked C program."""

import pytest

from harness import routes
from harness.cuda import RAW_OVERLAY
from harness.lab import Job, mpi_of
from harness.process import Command
from harness.selection import selected_values
from harness.stack_doctor import CUDA_ROUTE, ROUTES, Checkup

pytestmark = pytest.mark.lab

QUICK = ("mpich", "openib-pinned0")
UCX_OFF = ["UCX_RCACHE_ENABLE=n", "UCX_IB_REG_METHODS=direct"]
CURES = {
    "openib": ["OMPI_MCA_mpi_leave_pinned=0"],
    "ucx": UCX_OFF,
    "ofi": ["FI_MR_CACHE_MAX_COUNT=0"],
    "mpich": UCX_OFF,
}
OFF_BY = {"openib-pinned0": CURES["openib"], "ucx-norcache": UCX_OFF}
# On the others, the stand-in frees by raw system call.
FREEING_THROUGH_LIBC = ("ucx", "ofi")
# A case is a stack, perhaps with settings or a wrapper for its ranks.
SHARED_MEMORY = "mpich UCX_TLS=rc_verbs,ud_verbs,self,sm"
LITTLE_MEMORY = f"mpich prlimit --memlock={32 << 20}"


def for_cases(*cases):
    marked = [pytest.param(it, marks=() if it in QUICK else pytest.mark.full) for it in cases]
    return pytest.mark.parametrize("case", marked)


@pytest.fixture(scope="module")
def runs(request, lab, pinwatch, standin, work):
    jobs = {}
    for case in selected_values(request, "case"):
        stack, *settings = case.split()
        # The guard would hide every corruption, if it reached the ranks.
        guarded = ("env", "PINWATCH_GUARD=1", f"LD_PRELOAD={work / 'libpinwatch.so'}")
        ranks = Command([*guarded, f"LD_LIBRARY_PATH={standin.directory}", *settings])
        ranks = ranks.with_env({} if stack in FREEING_THROUGH_LIBC else RAW_OVERLAY)
        options = ["--format", "json", "--save", "profile.json"]
        options += ["--start-timeout", "45"] if case == LITTLE_MEMORY else []
        command = pinwatch.wrap(lab.launch(stack, ranks), "doctor", *options)
        # No limit binds root.
        jobs[case] = Job(command, traced=False, unprivileged=case == LITTLE_MEMORY)
    (work / "libpinwatch.so").write_bytes(pinwatch.library().read_bytes())
    return lab.run(jobs)


@pytest.fixture
def checkup(runs, case):
    return Checkup(runs[case].job)


def corrupt_routes(stack):
    cuda = () if stack in FREEING_THROUGH_LIBC else (CUDA_ROUTE,)
    return {*routes.UNHOOKED_ROUTES, *cuda} if stack in CURES else set()


@for_cases(*CURES, *OFF_BY)
def test_it_agrees_with_the_matrix(checkup, case):
    corrupt = corrupt_routes(case)
    assert checkup.stale == {route: route in corrupt for route in ROUTES}
    assert checkup.outcomes == {it: ("corrupt" if it in corrupt else "ok",) * 2 for it in ROUTES}
    assert (checkup["rdma"], checkup.status) == ("used", 1 if corrupt else 0)
    assert checkup["stack"]["job"]["mpi"] == mpi_of(case).title


@for_cases(*CURES, *OFF_BY)
def test_it_says_which_cache_is_on_and_measures_what_that_buys(checkup, case):
    (cache,) = checkup["stack"]["network"]["caches"]
    families = {"openib": "openmpi", "ucx": "ucx", "ofi": "libfabric", "mpich": "ucx"}
    assert (cache["family"], cache["observed"]) == (families[case.split("-")[0]], True)
    assert checkup["cache"] == ("on" if case in CURES else "off")
    assert cache["settings"] == OFF_BY.get(case, [])
    assert min(checkup["bandwidth"]["cache_on"], checkup["bandwidth"]["cache_off"]) > 0


@for_cases(*CURES)
def test_the_advised_setting_cured_every_corrupt_route(checkup, case):
    assert checkup["cure"] == {"settings": CURES[case], "works": True}
    retried = {it["route"] for it in checkup["stack"]["with_cache_off"]["routes"]}
    assert retried == {"pool", *corrupt_routes(case)}
    assert " ".join(CURES[case]) in checkup.diagnoses["stale-registration"]["fixes"][0]


@for_cases(*CURES, *OFF_BY)
def test_its_profile_judges_a_trace_with_no_rdma(runs, case, pinwatch, builder, openmpi):
    program = routes.program(builder, openmpi, "send:munmap", "send:raw-munmap")
    recording = pinwatch.record(openmpi.launch(program))
    report = recording.report("--as", runs[case].cwd / "profile.json")
    cells = routes.parse_cells(recording.job.stdout)
    flagged = [name for name, cell in cells.items() if cell.findings_among(report.findings)]
    assert (flagged, report.status) == ((["send:raw-munmap"], 1) if case in CURES else ([], 0))


@for_cases("ofi-userfaultfd")
def test_routes_that_hang_cost_no_other_result(checkup):
    hanging = ("punch", "ftruncate")
    assert checkup.stale == {route: None if route in hanging else False for route in ROUTES}
    assert [checkup.routes[route]["send"] for route in hanging] == ["hung", "hung"]
    assert (checkup["cure"], checkup.status) == ({"settings": CURES["ofi"], "works": True}, 1)


@for_cases(SHARED_MEMORY)
def test_shared_memory_beside_an_adapter_proves_nothing(checkup):
    assert set(checkup.outcomes.values()) == {("ok", "ok")}
    assert (checkup.stale, checkup.status) == (dict.fromkeys(ROUTES), 3)


@for_cases(LITTLE_MEMORY)
def test_a_stack_that_cannot_start_for_want_of_locked_memory_is_stopped(runs, case):
    """UCX tries its first registration again for ever."""
    assert "A rank may lock only 32 MiB" in runs[case].job.expect(2).stderr
