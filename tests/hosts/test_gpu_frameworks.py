"""Python's GPU frameworks on the real driver, under mpirun."""

import os

import pytest

from harness.cuda import require_gpu
from harness.frameworks import ELEMENTS, FRAMEWORKS, assert_pinned_lifetime_on_each_rank
from harness.paths import PYTHON_PROGRAMS
from harness.process import Command, run
from harness.source import marked
from harness.watching import WATCH, assert_found

pytestmark = pytest.mark.gpu

# The frameworks are too large for the tests' own virtual environment.
PYTHON = os.environ.get("PINWATCH_GPU_PYTHON", "python3")


def python_program(name, framework):
    require_gpu()
    if run(Command([PYTHON, "-c", f"import mpi4py, {framework}"])).status != 0:
        pytest.skip(f"{PYTHON} cannot import mpi4py and {framework}; set PINWATCH_GPU_PYTHON")
    return Command([PYTHON, PYTHON_PROGRAMS / f"gpu_{name}.py"])


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_pinned_lifetimes_are_recorded(pinwatch, openmpi, store_trace, framework):
    recording = pinwatch.record(openmpi.launch(python_program(framework, framework)))
    checksum = 2 * sum(2 * element for element in range(ELEMENTS))
    assert recording.job.stdout.count(f"{framework} checksum {checksum}") == 2
    assert_pinned_lifetime_on_each_rank(recording)
    recording.report().assert_silent()
    store_trace(recording, framework)


@pytest.mark.parametrize("framework", ["torch", "cupy"])
def test_the_user_sees_their_own_lines(pinwatch, openmpi, framework):
    program = python_program(framework, framework)
    events = pinwatch.record(openmpi.launch(program, ranks=1)).events()
    seen = {(event["event"], event.line) for event in events if event["call"].startswith("cu")}
    for kind, mark in [("allocation", "allocate"), ("transfer", "upload"), ("free", "free")]:
        assert (kind, marked(program.words[1], mark)) in seen


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_watched_copies_are_unchanged_and_silent(pinwatch, openmpi, framework):
    job = openmpi.launch(python_program(framework, framework), ranks=1)
    recording = pinwatch.record(job.with_env(WATCH))
    assert f"{framework} checksum {2 * sum(range(ELEMENTS))}" in recording.job.stdout
    recording.report().assert_silent()


def test_an_early_read_of_a_download_gives_its_python_line(pinwatch):
    job = python_program("early_access", "torch")
    assert run(job).expect(0).stdout == "wrong\n"
    (finding,) = pinwatch.record(job.with_env(WATCH)).report().findings
    download, read = (marked(job.words[1], mark) for mark in ("download", "read"))
    assert_found(finding, download, read, is_store=False)
    mended = pinwatch.record(job.with_arguments("mended").with_env(WATCH))
    assert mended.job.stdout == "right\n"
    mended.report().assert_silent()


@pytest.mark.parametrize("settings", [{}, WATCH], ids=["plain", "watched"])
def test_training_with_a_forking_data_loader_is_unchanged_and_silent(pinwatch, openmpi, settings):
    job = openmpi.launch(python_program("dataloader", "torch"))
    untraced = run(job).expect(0)
    recording = pinwatch.record(job.with_env(settings))
    assert "dataloader loss" in untraced.stdout
    assert sorted(recording.job.stdout.split()) == sorted(untraced.stdout.split())
    recording.report().assert_silent()


TORCHRUN = ["-m", "torch.distributed.run", "--nproc-per-node", "2", "--master-addr", "127.0.0.1"]
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}
ALLOCATORS = {"expandable": "expandable_segments:True", "async": "backend:cudaMallocAsync"}
WORKLOADS = [
    *(("torch", mode) for mode in ("eager", "graphs", "compile", "ddp", "nccl", *ALLOCATORS)),
    *((framework, framework) for framework in ("cupy", "jax", "numba")),
]
VERIFY = {"PINWATCH_VERIFY": "1"}


def workload(framework, mode):
    job = python_program("training" if framework == "torch" else "kernels", framework)
    if mode in ("ddp", "nccl"):
        # Each has a port of its own, so that the two tests can run at once.
        port = {"ddp": "29501", "nccl": "29502"}[mode]
        job = Command([PYTHON, *TORCHRUN, "--master-port", port, job.words[1]], LOOPBACK)
    if mode in ALLOCATORS:
        job = job.with_env({"PYTORCH_CUDA_ALLOC_CONF": ALLOCATORS[mode]})
    return job.with_arguments(mode)


@pytest.mark.parametrize(("framework", "mode"), WORKLOADS, ids=[it[1] for it in WORKLOADS])
def test_kernels_are_unchanged_and_pass_the_gate(pinwatch, framework, mode):
    job = workload(framework, mode)
    untraced = run(job).expect(0).stdout
    assert "result" in untraced
    for settings in ({}, VERIFY, WATCH):
        recording = pinwatch.record(job.with_env(settings))
        assert recording.job.stdout == untraced
        report = recording.report()
        assert (report.alarms, report.status) == ([], 0), recording.analyze().stdout
        assert "access-in-flight" not in {it["rule"] for it in report.findings}
        if mode == "nccl":
            assert "ncclAllReduce" in {it["call"] for it in recording.events("transfer")}
        if mode in ("ddp", "nccl"):
            ranks = [it for it in report["processes"] if it["rank"] is not None]
            assert sorted((it["job"], it["rank"]) for it in ranks) == [
                (ranks[0]["job"], rank) for rank in (0, 1)
            ]


@pytest.mark.parametrize(("mover", "settings"), [("copy", {}), ("kernel", VERIFY)])
def test_a_missing_record_stream_is_found(pinwatch, mover, settings):
    program = python_program("side_stream", "torch")
    job = program.with_arguments(mover).with_env(settings)
    assert run(job).expect(0).stdout == "wrong\n"
    (finding,) = pinwatch.record(job).report().alarms
    assert finding["rule"] == "overlapping-buffers"
    assert marked(program.words[1], "read") in finding.event("transfer").stack_lines
    assert marked(program.words[1], "refill") in finding.event("use").stack_lines
    mended = pinwatch.record(job.with_arguments("mended"))
    assert mended.job.stdout == "right\n"
    mended.report().assert_silent()
