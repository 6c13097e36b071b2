"""A profile from the lab judges traces that were recorded with no RDMA."""

import json

import pytest

from harness import routes
from harness.cuda import RAW_OVERLAY
from harness.process import run
from harness.stack_doctor import CUDA_ROUTE, ROUTES, STORED_PROFILE, Checkup

# With no cache running, a release under RTLD_DEEPBIND looks like a raw system call.
TRACED_ROUTES = [route for route in routes.ROUTES if route != "deepbind"]
LIKELY = {("stale-registration", "likely")}
ALL_RIGHT = dict.fromkeys(ROUTES, "ok")
CURE = ["UCX_RCACHE_ENABLE=n", "UCX_IB_REG_METHODS=direct"]


@pytest.fixture(scope="module")
def every_route(pinwatch, builder, openmpi):
    cases = routes.both_ways(TRACED_ROUTES)
    return pinwatch.record(openmpi.launch(routes.program(builder, openmpi, *cases)))


@pytest.fixture
def edited(tmp_path):
    """The stored profile, with other outcomes of routes and other facts."""

    def edited(outcomes, cache=None, network=None, job=None, cured=None):
        profile = json.loads(STORED_PROFILE.read_text())
        stack = profile["stack"]
        for trial, changes in (("as_configured", outcomes), ("with_cache_off", cured or {})):
            for result in stack[trial]["routes"]:
                if result["route"] in changes:
                    result["send"] = result["recv"] = changes[result["route"]]
        stack["network"]["caches"][0].update(cache or {})
        stack["network"].update(network or {})
        stack["job"].update(job or {})
        path = tmp_path / "edited.json"
        path.write_text(json.dumps(profile))
        return path

    return edited


def load(pinwatch, profile):
    return Checkup(pinwatch("doctor", "--load", profile, "--format", "json"))


def flagged(recording, profile):
    cells, report = routes.parse_cells(recording.job.stdout), recording.report("--as", profile)
    return {case for case, cell in cells.items() if cell.findings_among(report.alarms)}


def test_the_stored_profile_still_reads(pinwatch):
    checkup = load(pinwatch, STORED_PROFILE)
    corrupt = (*routes.UNHOOKED_ROUTES, CUDA_ROUTE)
    assert checkup.stale == {route: route in corrupt for route in ROUTES}
    assert (checkup["cure"], checkup.status) == ({"settings": CURE, "works": True}, 1)


def test_exactly_the_corrupt_routes_are_likely(every_route):
    assert flagged(every_route, STORED_PROFILE) == set(routes.both_ways(routes.UNHOOKED_ROUTES))
    report = every_route.report("--as", STORED_PROFILE)
    assert (report.verdicts, report.status) == (LIKELY, 1)
    assert STORED_PROFILE.name in report["judged_as"]
    for finding in report.findings:
        assert finding["settings"] == CURE
        assert "gave wrong data" in finding["missing_link"]


def test_what_was_measured_overrules_the_version(every_route, edited):
    profile = edited(ALL_RIGHT | {"madvise": "corrupt", "shmdt": "hung"})
    assert flagged(every_route, profile) == set(routes.both_ways(["madvise", "shmdt"]))


def test_an_unmeasured_route_goes_by_the_version_and_says_so(every_route, edited):
    old = {"family": "openmpi", "version": "4.0.1"}
    profile = edited(
        ALL_RIGHT | {"raw-fixed": "corrupt", "fixed": "untested", "shmdt": "untested"}, old
    )
    cells, report = routes.parse_cells(every_route.job.stdout), every_route.report("--as", profile)
    (finding,) = cells["send:fixed"].findings_among(report.findings)
    assert "did not measure" in finding["missing_link"]
    assert cells["send:shmdt"].findings_among(report.findings) == []
    assert "no result for fixed, shmdt" in every_route.analyze("--as", profile).stderr


def test_a_cache_that_was_off_gives_no_finding(every_route, edited):
    profile = edited(ALL_RIGHT | {"punch": "untested", "ftruncate": "untested"}, {"on": False})
    every_route.report("--as", profile).assert_silent()


@pytest.mark.parametrize(
    ("free", "overlay", "verdicts"),
    [
        ("corrupt", "ok", LIKELY),
        ("ok", "corrupt", set()),
        ("untested", "corrupt", LIKELY),
        ("untested", "ok", set()),
    ],
)
def test_the_clusters_own_driver_decides_a_free(resized, edited, free, overlay, verdicts):
    profile = edited({CUDA_ROUTE: free, "fixed": overlay})
    assert resized.report("--as", profile).verdicts == verdicts


def test_run_takes_a_profile(pinwatch, resize, edited, tmp_path):
    job = resize.with_env(RAW_OVERLAY)
    run(pinwatch.wrap(job, "run", "--as", STORED_PROFILE), cwd=tmp_path).expect(1)
    run(pinwatch.wrap(job, "run", "--as", edited({CUDA_ROUTE: "ok"})), cwd=tmp_path).expect(0)


@pytest.mark.parametrize(
    ("network", "hosts", "rdma"),
    [
        ({"buffer_registered": False, "work_request_seen": False}, ["a", "b"], "unused"),
        ({"work_request_seen": False}, ["a", "a"], "unknown"),
        ({"work_request_seen": False}, ["a", "b"], "used"),
    ],
)
def test_right_data_counts_only_over_rdma(pinwatch, resized, edited, network, hosts, rdma):
    profile = edited(ALL_RIGHT, network=network, job={"hosts": hosts})
    checkup, judged = load(pinwatch, profile), resized.analyze("--as", profile)
    assert checkup["rdma"] == rdma
    if rdma == "used":
        assert (set(checkup.stale.values()), checkup.status, judged.status) == ({False}, 0, 0)
    else:
        assert (set(checkup.stale.values()), checkup.status, judged.status) == ({None}, 3, 2)
        assert "proves nothing" in judged.stderr


def test_a_setting_that_did_not_cure_is_not_advised(pinwatch, resized, edited):
    profile = edited({}, cured={"punch": "corrupt"})
    checkup = load(pinwatch, profile)
    assert (checkup["cure"]["works"], checkup["bandwidth"]["cache_off"]) == (False, None)
    for finding in resized.report("--as", profile).alarms:
        assert (finding["settings"], "did not cure" in finding["fixes"][0]) == ([], True)


def test_a_corrupt_control_leaves_no_verdict_on_routes(pinwatch, edited):
    checkup = load(pinwatch, edited({"pool": "corrupt"}))
    assert (set(checkup.stale.values()), checkup.status) == ({None}, 1)
    assert "corrupt-transfers" in checkup.diagnoses


def test_a_limit_on_locked_memory_gets_advice_only_beside_an_adapter(pinwatch, edited):
    limit = {"memlock_bytes": 8 << 20}
    checkup = load(pinwatch, edited(ALL_RIGHT, job=limit))
    assert ("8 MiB" in checkup.diagnoses["memlock-limit"]["message"], checkup.status) == (True, 0)
    laptop = edited(ALL_RIGHT, job=limit | {"adapters": []})
    assert "memlock-limit" not in load(pinwatch, laptop).diagnoses


def test_a_profiles_text_stays_text(pinwatch, edited):
    profile = edited({}, {"version": "\x1b[2J"}, job={"hosts": ["\x1b[2J"] * 2})
    assert "\x1b" not in pinwatch("doctor", "--load", profile).expect(1).stdout
    profile = edited({}, job={"hosts": ["\x9b2J"] * 2})
    assert "\x9b" not in pinwatch("doctor", "--load", profile, "--format=json").expect(1).stdout
    assert load(pinwatch, profile)["stack"]["job"]["hosts"] == ["\x9b2J"] * 2


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_profile_saved_on_windows_reads_the_same(pinwatch, resized, tmp_path, encoding):
    profile = tmp_path / STORED_PROFILE.name
    profile.write_text(STORED_PROFILE.read_text(), encoding=encoding, newline="\r\n")
    assert load(pinwatch, profile) == load(pinwatch, STORED_PROFILE)
    assert (
        resized.report("--as", profile).findings == resized.report("--as", STORED_PROFILE).findings
    )


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("", "not JSON"),
        (STORED_PROFILE.read_text()[:-40], "not JSON"),
        ('{"schema": 1}', "doctor --save"),
        ('{"pinwatch_profile": 2}', "has version 2"),
        ('{"pinwatch_profile": "one"}', "not a version number"),
        (STORED_PROFILE.read_text().replace('"corrupt"', '"fine"'), "unknown variant `fine`"),
        (" " * (17 << 20), "larger than 16 MiB"),
    ],
    ids=["empty", "cut", "report", "newer", "unversioned", "damaged", "huge"],
)
def test_a_bad_profile_is_refused_with_its_cause(pinwatch, resized, tmp_path, text, error):
    profile = tmp_path / "bad.json"
    profile.write_text(text)
    for result in (pinwatch("doctor", "--load", profile), resized.analyze("--as", profile)):
        assert str(profile) in result.expect(2).stderr
        assert error in result.stderr


def test_a_profile_of_no_stack_is_refused(pinwatch, resized, tmp_path):
    pinwatch("doctor", "--save", tmp_path / "machine.json").expect(0, 1)
    assert "no MPI stack" in resized.analyze("--as", tmp_path / "machine.json").expect(2).stderr
