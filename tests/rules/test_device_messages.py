"""Device buffers in CUDA-aware libraries: the three real stacks, and MPICH with gpu_aware.c."""

import re
from dataclasses import dataclass, replace

import pytest

from harness import cuda_tables
from harness.cuda import Cuda, StandIn
from harness.cuda_cases import gpu_aware_library
from harness.gpu_mpi import STACKS, GpuMpi, gpu_mpi
from harness.mpi import Mpi, system_mpi
from harness.process import Command, run
from harness.stack_doctor import Checkup

PROGRAM = cuda_tables.DEVICE_MESSAGES
IPC_CACHE = "MPIR_CVAR_CH4_IPC_GPU_HANDLE_CACHE"
OFF = {"MPICH 4.0.2": "0", "MVAPICH 4.1": "disabled"}
USE_IPC, TRUST_OLD_MAPPING = 1, 2
"""See gpu_aware.h."""


@dataclass(frozen=True)
class Stack:
    cuda: Cuda
    mpi: Mpi

    def job(self, case):
        return PROGRAM.job(self.cuda, self.mpi).with_arguments(case)

    @property
    def launcher(self):
        if isinstance(self.mpi, GpuMpi):
            return self.mpi.launch(Command([]))
        assert isinstance(self.cuda, StandIn)
        library = gpu_aware_library(self.cuda, self.mpi)
        preload = Command(["env", f"LD_PRELOAD={library}"])
        return self.mpi.launch(preload).with_env({"LD_LIBRARY_PATH": str(self.cuda.directory)})


def stack_of(request, mode):
    if request.param in STACKS:
        return Stack(request.getfixturevalue("real_driver"), gpu_mpi(request.param))
    mpi = replace(system_mpi("mpich"), env={"GPU_AWARE_MODE": str(mode)})
    return Stack(request.getfixturevalue("standin"), mpi)


def on_gpu(*stacks):
    return [pytest.param(stack, marks=pytest.mark.gpu) for stack in stacks]


@pytest.fixture(params=["standin", *on_gpu("mvapich")])
def faulty(request):
    return stack_of(request, USE_IPC | TRUST_OLD_MAPPING)


@pytest.fixture(params=["standin", *on_gpu("ucx", "smcuda")])
def sound(request):
    return stack_of(request, USE_IPC)


def wrong_messages(result):
    return int(re.findall(r"(\d+) wrong messages", result.stdout)[0])


def doctor(pinwatch, stack, cwd):
    return Checkup(run(pinwatch.wrap(stack.launcher, "doctor", "--format", "json"), cwd=cwd))


def test_each_wrong_message_is_counted_and_the_setting_cures_them(pinwatch, faulty):
    job = faulty.job("fresh-blocks")
    assert wrong_messages(run(job)) > 1
    recording = pinwatch.record(job)
    (finding,) = recording.report().findings
    assert (finding["rule"], finding["level"]) == ("stale-ipc-handle", "confirmed")
    assert finding["count"] == wrong_messages(recording.job)
    assert finding.settings == {IPC_CACHE: OFF[faulty.mpi.title]}
    cured = pinwatch.record(job.with_env(finding.settings))
    assert wrong_messages(cured.job) == 0
    cured.report().assert_silent()


def test_the_guard_lists_a_stale_mapping_as_not_repaired(pinwatch, faulty, tmp_path):
    command = pinwatch.wrap(faulty.job("fresh-blocks"), "record", "--guard", "-o", tmp_path / "t")
    assert wrong_messages(run(command)) > 1
    analysis = pinwatch.trace(tmp_path / "t").analyze().expect(1)
    assert "--guard could NOT repair" in analysis.stdout


def test_a_block_that_cannot_be_exported_is_named(pinwatch, faulty):
    job = faulty.job("pool-block")
    assert run(job).status != 0
    (finding,) = pinwatch.record(job, status=None).report().alarms
    assert (finding["rule"], finding["level"]) == ("ipc-export-refused", "likely")
    assert finding.event("allocation").line == PROGRAM.line("allocate-async")
    assert finding.event("use").line == PROGRAM.line("send")


def test_doctor_finds_the_stale_cache_and_tries_its_cure(pinwatch, faulty, tmp_path):
    checkup = doctor(pinwatch, faulty, tmp_path)
    assert (checkup["stack"]["device_reuse"]["outcome"], checkup.status) == ("corrupt", 1)
    fix = checkup.diagnoses["stale-ipc-handle"]["fixes"][0]
    assert fix.startswith(f"set {IPC_CACHE}={OFF[faulty.mpi.title]} for the job")


def test_doctor_passes_a_sound_cache(pinwatch, sound, tmp_path):
    checkup = doctor(pinwatch, sound, tmp_path)
    assert checkup["stack"]["device_reuse"]["outcome"] == "ok"
    assert "stale-ipc-handle" not in checkup.diagnoses


def test_fresh_device_blocks_get_no_advice_about_host_memory(pinwatch, sound):
    recording = pinwatch.record(sound.job("fresh-blocks"))
    assert wrong_messages(recording.job) == 0
    recording.report().assert_silent()


@pytest.mark.gpu
@pytest.mark.parametrize("stack", STACKS)
@pytest.mark.parametrize(
    "program",
    [
        cuda_tables.UNSYNCHRONIZED_GPU_WORK,
        cuda_tables.PER_THREAD_STREAM,
        cuda_tables.HIDDEN_BY_NEIGHBOUR,
        cuda_tables.SYNCHRONIZED,
    ],
    ids=lambda program: program.name,
)
def test_stream_order_is_judged_on_the_real_stacks(pinwatch, real_driver, stack, program):
    def record(cases):
        return pinwatch.record(program.job(real_driver, gpu_mpi(stack), *cases))

    correct = [case for case in program.cases if not case.level]
    recording = record(correct)
    assert recording.job.stdout.count(" ok\n") == len(correct)
    recording.report().assert_silent()
    for case in program.cases:
        if case.level:
            report = record([case]).report()
            assert {rule for rule, _ in report.verdicts} == {program.rule}, case.name
