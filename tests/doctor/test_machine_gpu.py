"""doctor on a real GPU."""

import os
import shutil
import statistics

import pytest

from harness.machines import GPU_PROGRAMS, doctor
from harness.process import output_of, run

TOLERANCE = 0.05
TURNS = 7


def medians(rows):
    return [statistics.median(column) for column in zip(*rows, strict=True)]


def first_gpu(verdict):
    return next(gpu for gpu in verdict.machine["gpus"] if gpu["cuda_index"] == 0)


@pytest.fixture(scope="module")
def verdict(pinwatch, real_driver):
    return doctor(pinwatch, "--measure", "all")


@pytest.mark.gpu
def test_pinned_bandwidth_is_that_of_a_plain_loop(pinwatch, real_driver):
    # In turns, and by medians: on a shared host, either varies by several percent between runs.
    loop = real_driver.program(GPU_PROGRAMS / "pinned_loop.c")
    plain, measured = [], []
    for _ in range(TURNS):
        plain.append([float(rate) for rate in run(loop).expect(0).stdout.split()])
        pinned = first_gpu(doctor(pinwatch, "--measure", "all"))["pinned"]
        measured.append([pinned["to_gpu_gbs"], pinned["to_host_gbs"]])
    print(
        f"loop: {plain}, medians {medians(plain)}\ndoctor: {measured}, medians {medians(measured)}"
    )
    assert medians(measured) == pytest.approx(medians(plain), rel=TOLERANCE)


@pytest.mark.gpu
def test_nvml_and_cuda_list_the_gpus_of_nvidia_smi(verdict):
    query = "--query-gpu=uuid,name,pcie.link.width.max,driver_version"
    assert output_of("nvidia-smi", query, "--format=csv,noheader").splitlines() == [
        f"GPU-{it['uuid']}, {it['name']}, {it['link']['max_width']}, "
        + verdict.machine["driver_version"]
        for it in verdict.machine["gpus"]
        if it["uuid"]
    ]
    assert first_gpu(verdict)["loaded_link"]["speed_gts"]


@pytest.mark.gpu
def test_vulkan_lists_the_gpu_under_the_same_uuid(verdict):
    if verdict.machine["vulkan_groups"] is None:
        pytest.skip(verdict.machine["failures"]["vulkan"])
    uuids = [device["uuid"] for group in verdict.machine["vulkan_groups"] for device in group]
    assert first_gpu(verdict)["uuid"] in uuids


@pytest.mark.gpu
def test_the_real_driver_accepts_the_copies_between_two_contexts(pinwatch, real_driver, tmp_path):
    shim = real_driver.program(
        GPU_PROGRAMS / "twice.c", runtime="none", flags=["-shared", "-Xcompiler=-fPIC", "-lcuda"]
    )
    shutil.copy(shim.words[0], tmp_path / "libcuda.so")
    path = f"{tmp_path}:{os.environ.get('LD_LIBRARY_PATH', '')}"
    machine = doctor(pinwatch, "--measure", "all", env={"LD_LIBRARY_PATH": path}).machine
    print(machine["peers_off"])
    assert machine["failures"]["cuda"] is None
    a, b = (number for number, gpu in enumerate(machine["gpus"]) if gpu["cuda_index"] is not None)
    for matrix in machine["peers_off"].values():
        assert matrix[a][b]
        assert matrix[b][a]
