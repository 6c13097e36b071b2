"""Programs that register memory themselves, with no MPI and no CUDA."""

import shutil

import pytest

from harness import extras
from harness.guard import GUARD, remedies
from harness.hazards import VERBS_PROGRAMS
from harness.lab import Job
from harness.paths import PYTHON_PROGRAMS, ROOT
from harness.process import Command
from harness.selection import selected_values
from harness.source import marked

pytestmark = pytest.mark.lab

SOURCE = VERBS_PROGRAMS / "engine.c"
SCRIPT = PYTHON_PROGRAMS / "transfer_engine.py"
POSTS = ("post", "wr", "wr-list", "receive")
TARGETS = ("target", "target-wr", "target-inline")
IN_CI = ("target-wr",)

# The server needs a moment to listen, so the client tries until it is there.
PAIR = '"$@" >server.log & until "$@" 127.0.0.1; do kill -0 $! || exit; sleep 1; done; wait $!'
TOOLS = {
    "ib_write_bw": "ib_write_bw -F -x 1 -n 20",
    "ucx_perftest": "env UCX_TLS=rc_verbs,ud_verbs UCX_IB_GID_INDEX=0 "
    "ucx_perftest -t tag_bw -s 65536 -n 20 -w 2",
}


def for_jobs(hows, *variants):
    return pytest.mark.parametrize(
        "case",
        [
            pytest.param(
                (how, variant),
                id=f"{how}-{variant}",
                marks=() if how in IN_CI and variant != "guarded" else pytest.mark.full,
            )
            for how in hows
            for variant in variants
        ],
    )


@pytest.fixture(scope="module")
def runs(request, lab, builder, work):
    def command(how, variant):
        if how in TOOLS:
            extras.install("perftest", "ucx-utils")
            return Command(["sh", "-c", PAIR, "sh", *TOOLS[how].split()])
        if how == "mooncake":
            extras.install("mooncake")
            # The lab cannot see a checkout under /tmp.
            copy = work / "mooncake"
            if not copy.exists():
                shutil.copy(SCRIPT, shutil.copytree(ROOT / "target/mooncake", copy))
            return Command(["/usr/bin/python3", copy / SCRIPT.name, variant], {"MC_GID_INDEX": "1"})
        return Command([builder.program(SOURCE, flags=["-libverbs"]), variant, how])

    def job(how, variant):
        made = command(how, "corrected" if variant == "corrected" else "faulty")
        return Job(made.with_env(GUARD if variant == "guarded" else {}), variant != "untraced")

    return lab.run({case: job(*case) for case in selected_values(request, "case")})


def confirmed(recording, source):
    assert recording.job.expect(0).stdout.endswith("CORRUPT\n")
    (finding,) = recording.report().findings
    assert (finding["rule"], finding["level"]) == ("stale-registration", "confirmed")
    assert finding.event("registration").line == marked(source, "registration")
    assert finding.event("release").line == marked(source, "release")
    assert finding["fixes"][0].startswith("deregister the memory first")
    return finding


@for_jobs([*POSTS, *TARGETS, "mooncake"], "untraced")
def test_the_old_pages_are_used_without_pinwatch(runs, case):
    assert runs[case].job.expect(0).stdout.endswith("CORRUPT\n")


@for_jobs(POSTS, "faulty")
def test_a_post_with_a_stale_key_gets_its_line(runs, case):
    assert confirmed(runs[case], SOURCE).event("use").line == marked(SOURCE, case[0])


@for_jobs(TARGETS, "faulty")
def test_a_write_from_another_job_is_joined_to_its_target(runs, case):
    finding, processes = confirmed(runs[case], SOURCE), runs[case].report()["processes"]
    (writer,) = [it for it in processes if it["job"] != finding["job"]]
    assert finding["evidence"].startswith(f"process {writer['pid']} on ")


@for_jobs(["mooncake"], "faulty")
def test_mooncake_is_confirmed_at_its_python_lines(runs, case):
    confirmed(runs[case], SCRIPT)


@for_jobs([*POSTS, *TARGETS, "mooncake"], "corrected")
def test_the_twins_are_unchanged_and_silent(runs, case):
    assert runs[case].job.expect(0).stdout.endswith("ok\n")
    runs[case].report().assert_silent()


@for_jobs(["wr", "target"], "guarded")
def test_the_guard_lists_what_it_cannot_repair(runs, case):
    assert "could NOT repair" in confirmed(runs[case], SOURCE)["message"]
    repaired, not_repaired = remedies(runs[case].report())
    assert (len(repaired), len(not_repaired)) == (0, 1)


@for_jobs(TOOLS, "corrected")
def test_benchmarks_run_and_are_silent(runs, case):
    runs[case].job.expect(0)
    assert len({event["pid"] for event in runs[case].events("registration")}) >= 2
    runs[case].report().assert_silent()
