"""Every release route on every stack: pinwatch changes no result, and names each corruption."""

from dataclasses import dataclass, replace

import pytest

from harness import routes
from harness.denials import NO_MONITOR
from harness.lab import CACHING_STACKS, Job, mpi_of
from harness.on_hazard import WARN, warnings_of
from harness.report import line_of
from harness.selection import selected_values
from harness.source import marked

pytestmark = pytest.mark.lab

STACKS = (*CACHING_STACKS, "openib-pinned0", "ucx-norcache", "ofi-userfaultfd")
# "hidden" keeps work requests from the tracer, as mlx5 does. "verified" adds --verify to that,
# and "sampled" turns the kernel monitor off.
MODES = ("root", "hidden", "verified", "sampled", "unprivileged")
QUICK_STACKS = {
    "root": (*CACHING_STACKS, "openib-pinned0"),
    "hidden": ("ofi",),
    "sampled": ("openib",),
    "verified": ("mpich",),
    "unprivileged": ("ucx",),
}
SETTINGS = {
    "sampled": {"PINWATCH_WORK_REQUESTS": "0", **NO_MONITOR},
    "hidden": {"PINWATCH_WORK_REQUESTS": "0"},
    "verified": {"PINWATCH_WORK_REQUESTS": "0", "PINWATCH_VERIFY": "1"},
}


@dataclass(frozen=True)
class Row:
    stack: str
    mode: str

    @property
    def untraced(self):
        """The row whose untraced run serves this one."""
        return replace(self, mode="root") if self.mode in SETTINGS else self

    @property
    def has_kernel_monitor(self):
        """For other users, libfabric cannot open its userfaultfd and does without a cache."""
        return self.stack == "ofi-userfaultfd" and self.mode != "unprivileged"

    @property
    def cases(self):
        hanging_untraced = ("punch", "ftruncate") if self.has_kernel_monitor else ()
        return routes.both_ways(route for route in routes.ROUTES if route not in hanging_untraced)

    @property
    def expected_verdicts(self):
        corrupt = routes.both_ways(routes.UNHOOKED_ROUTES if self.stack in CACHING_STACKS else ())
        return {case: "CORRUPT" if case in corrupt else "ok" for case in self.cases}

    @property
    def corrupt_cases(self):
        return {case for case, verdict in self.expected_verdicts.items() if verdict == "CORRUPT"}


def for_rows(stacks=STACKS, modes=MODES):
    rows = [
        pytest.param(
            Row(stack, mode),
            id=f"{stack}-{mode}",
            marks=() if stack in QUICK_STACKS[mode] else pytest.mark.full,
        )
        for mode in modes
        for stack in stacks
    ]
    return pytest.mark.parametrize("row", rows)


@pytest.fixture(scope="module")
def runs(request, lab, builder):
    """Recordings by (row, whether it was traced)."""
    jobs = {}
    for row in selected_values(request, "row"):
        command = lab.launch(row.stack, routes.program(builder, mpi_of(row.stack), *row.cases))
        unprivileged = row.mode == "unprivileged"
        jobs[row.untraced, False] = Job(command, traced=False, unprivileged=unprivileged)
        command = command.with_env(SETTINGS.get(row.mode, {}) | WARN)
        jobs[row, True] = Job(command, unprivileged=unprivileged)
    return lab.run(jobs)


@pytest.fixture
def traced(runs, row):
    return runs[row, True]


def cells_of(recording):
    return routes.parse_cells(recording.job.expect(0).stdout)


def verdicts_of(recording):
    return {case: cell.verdict for case, cell in cells_of(recording).items()}


def of_rule(rule, findings):
    return [finding for finding in findings if finding["rule"] == rule]


def findings_for(recording, report, case):
    findings = cells_of(recording)[case].findings_among(report.findings)
    assert findings, f"no finding for {case}"
    return findings


@for_rows(modes=("root", "unprivileged"))
def test_untraced_stacks_corrupt_where_their_hooks_miss_the_release(runs, row):
    assert verdicts_of(runs[row, False]) == row.expected_verdicts


@for_rows()
def test_tracing_changes_no_result(runs, row, traced):
    assert verdicts_of(traced) == verdicts_of(runs[row.untraced, False])


@for_rows()
def test_only_corrupt_cells_are_warned_of_while_the_job_runs(row, traced):
    cells, warnings = cells_of(traced), warnings_of(traced.job)
    warned = {
        case for case, cell in cells.items() if any(cell.holds(it.address) for it in warnings)
    }
    assert {warning.rule for warning in warnings} <= {"stale-registration"}
    assert warned <= row.corrupt_cases
    # Cases that release their pages at one line have one cause, and so one warning.
    assert bool(warned) == bool(row.corrupt_cases)


@for_rows()
def test_exactly_the_corrupt_cells_raise_an_alarm(row, traced):
    cells, report = cells_of(traced), traced.report()
    stale = of_rule("stale-registration", report.alarms)
    assert {case for case, cell in cells.items() if cell.findings_among(stale)} == row.corrupt_cases
    for alarm in stale:
        assert alarm["ranks"] == [0]
        for address in alarm.addresses:
            assert any(cell.holds(address) for cell in cells.values()), hex(address)
    proofs = of_rule("corrupt-message", report.alarms) if row.mode == "verified" else []
    assert len(report.alarms) == len(stale) + len(proofs)
    assert (report["incomplete"], report.status) == ([], 1 if row.corrupt_cases else 0)


@for_rows(modes=("verified",))
def test_checksums_differ_in_exactly_the_corrupt_cells(row, traced):
    cells, proofs = cells_of(traced), of_rule("corrupt-message", traced.report().findings)
    proven = {case for case, cell in cells.items() if cell.findings_among(proofs)}
    assert proven == row.corrupt_cases
    assert sum(proof["count"] for proof in proofs) == len(row.corrupt_cases)
    for proof in proofs:
        assert proof.event("send").line == marked(routes.SOURCE, "send")
        assert proof.event("receive").line == marked(routes.SOURCE, "recv")


@for_rows(CACHING_STACKS, ("verified",))
def test_checksums_confirm_what_hidden_work_requests_leave_likely(traced):
    assert traced.events("work-request") == []
    stale = of_rule("stale-registration", traced.report().alarms)
    assert {(alarm["level"], alarm["missing_link"]) for alarm in stale} == {("confirmed", None)}
    (send,) = cells_of(traced)["send:raw-madvise"].findings_among(stale)
    assert "--verify" in send["evidence"]


@for_rows(CACHING_STACKS, ("root", "unprivileged"))
def test_a_stale_key_in_a_work_request_is_confirmed(traced):
    alarms = traced.report().alarms
    assert {(alarm["level"], alarm["missing_link"]) for alarm in alarms} == {("confirmed", None)}


@for_rows(CACHING_STACKS, ("hidden",))
def test_beside_the_monitor_a_witness_still_confirms_a_receive(traced):
    report = traced.report()
    for route in routes.UNHOOKED_ROUTES:
        findings = findings_for(traced, report, f"recv:{route}")
        assert {finding["level"] for finding in findings} == {"confirmed"}, route


@for_rows(CACHING_STACKS, ("sampled",))
def test_without_work_requests_sends_are_likely_and_receives_confirmed(traced):
    assert traced.events("work-request") == []
    report = traced.report()
    for route in routes.UNHOOKED_ROUTES:
        for finding in findings_for(traced, report, f"send:{route}"):
            # These have a source line, which makes the receive's finding the send's too.
            is_shared = route in ("punch", "ftruncate", "syscall-munmap")
            assert finding["level"] == ("confirmed" if is_shared else "likely"), route
            assert bool(finding["missing_link"]) != is_shared
        for finding in findings_for(traced, report, f"recv:{route}"):
            assert finding["level"] == "confirmed", route


@for_rows(CACHING_STACKS, ("root",))
def test_a_release_through_libc_has_its_source_line(traced):
    report = traced.report()
    for route in ("punch", "ftruncate"):
        for direction in ("send", "recv"):
            (finding,) = findings_for(traced, report, f"{direction}:{route}")
            assert finding.event("release").line == marked(routes.SOURCE, route)
            uses = [finding.event("use").line, *map(line_of, finding["other_uses"])]
            assert marked(routes.SOURCE, direction) in uses


@for_rows(CACHING_STACKS, ("root", "sampled"))
def test_a_raw_release_is_placed_between_two_calls(row, traced):
    (finding,) = findings_for(traced, traced.report(), "send:raw-madvise")
    release = finding.event("release")
    before, after = release["between"]
    assert before["call"] in ("MPI_Send", "MPI_Barrier")
    if row.mode == "sampled":
        assert (release["call"], after["call"]) == ("unknown", "MPI_Send")
    else:
        # All raw routes share one line, so the finding shows the first: a munmap, then an mmap.
        assert (release["call"], release.line.file) == ("syscall instruction", "raw_syscall.h")
        assert after["call"] == "mmap"


@for_rows(("openib-pinned0", "ucx-norcache"))
def test_with_the_cache_off_there_is_no_finding_at_all(traced):
    traced.report().assert_silent()


@for_rows()
def test_the_report_says_whether_a_cache_was_on(row, traced):
    cache = "on" if row.stack in CACHING_STACKS or row.has_kernel_monitor else "off"
    processes = traced.report()["processes"]
    assert [(process["rank"], process["cache"]) for process in processes] == [
        (0, cache),
        # Its buffer is a static array, which the kernel's monitor cannot watch.
        (1, "off" if row.has_kernel_monitor else cache),
    ]


@for_rows(modes=("root",))
def test_the_report_names_the_library_and_transport(row, traced):
    transports = {"openib": "openib", "ucx": "ucx", "ofi": "libfabric", "mpich": "ucx"}
    for process in traced.report()["processes"]:
        assert process["mpi"] == mpi_of(row.stack).title
        assert transports[row.stack.split("-")[0]] in process["transport"].lower()


@for_rows(("openib", "openib-pinned0"), ("root",))
def test_leave_pinned_is_reported_as_it_resolved(row, traced):
    value, source = (1, "default") if row.stack == "openib" else (0, "environment or command line")
    for process in traced.report()["processes"]:
        assert process["leave_pinned"]["value"] == value
        assert source in process["leave_pinned"]["source"]
