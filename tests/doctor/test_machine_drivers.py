"""doctor asks the drivers, and outlives them. The GPUs here are a mock's, with known figures."""

import contextlib
from pathlib import Path

import pytest

from harness.machines import doctor, mock_driver


def addresses(count):
    return [f"0000:{0xA0 + number:02x}:00.0" for number in range(count)]


@pytest.fixture
def examine(pinwatch, builder, tmp_path):
    """Runs doctor with the mock driver, and `tmp_path` in place of this machine's sysfs."""

    def examine(*options, gpus=3, traits="", fault="", flags=()):
        env = mock_driver(builder, addresses(gpus), flags=flags)
        env |= {"MOCK_TRAITS": traits, "MOCK_FAULT": fault}
        return doctor(pinwatch, "--system-root", tmp_path, *options, env=env)

    return examine


def assert_matrix(matrix, cell):
    size = range(len(matrix))
    expected = [None if a == b else cell(a, b) for a in size for b in size]
    assert [value for row in matrix for value in row] == pytest.approx(expected, abs=0.002)


def test_each_figure_lands_in_its_place(examine):
    # With ten, a GPU would run out of peers if access stayed on.
    verdict = examine(gpus=10)
    assert set(verdict.diagnoses) == {"pci-unknown", "iommu-unknown"}
    gpus = verdict.machine["gpus"]
    assert [gpu["address"] for gpu in gpus] == addresses(10)
    assert [gpu["cuda_index"] for gpu in gpus] == list(reversed(range(10)))
    assert gpus[2]["pinned"] == {"to_gpu_gbs": 24.2, "to_host_gbs": 26.2}
    assert gpus[2]["pageable"] == {"to_gpu_gbs": 9.2, "to_host_gbs": 7.2}
    assert (gpus[2]["link"]["speed_gts"], gpus[2]["loaded_link"]["speed_gts"]) == (2.5, 16)
    for name, gbs, latency in (("peers_on", 20, 2), ("peers_off", 10, 15)):
        copies = verdict.machine[name]

        def rate(a, b, gbs=gbs):
            return gbs + a / 10 + b / 100

        assert len(copies["one_way_gbs"]) == 10
        assert_matrix(copies["one_way_gbs"], rate)
        assert_matrix(copies["both_ways_gbs"], lambda a, b: 2 * min(rate(a, b), rate(b, a)))
        assert_matrix(copies["latency_us"], lambda a, b, latency=latency: latency)


@pytest.mark.parametrize(
    ("trait", "code", "words"),
    [
        (
            "shared-link",
            "shared-upstream-link",
            ": GPUs 0 and 1 (20.0 GB/s one way, 20.1 both ways).",
        ),
        ("lossy", "corrupt-peer-copy", ": GPUs 0 and 1 with peer access on\n"),
        ("no-peers", "no-peer-access", "GPUs 1 and 2"),
        ("stuck", "degraded-link", "GPU 0 under load (8 of 16 GT/s)"),
        ("busy", "transfers-unknown", "for GPU 0 (in use by 2 processes;"),
        ("full", "transfers-unknown", "GPU 1 (cuDevicePrimaryCtxRetain gave CUDA_ERROR_OUT_OF_MEM"),
    ],
)
def test_what_is_wrong_with_the_gpus_is_found(examine, trait, code, words):
    verdict = examine(traits=trait)
    assert set(verdict.diagnoses) == {code, "pci-unknown", "iommu-unknown"}
    assert words in verdict.words(code)


def test_busy_gpus_are_measured_only_on_request(examine):
    assert examine("--measure", "all", traits="busy").machine["gpus"][0]["pinned"]["to_gpu_gbs"]
    for options, gpus in ((["--measure", "none"], 3), ([], 1)):
        verdict = examine(
            *options, gpus=gpus, traits="busy", fault="cuDevicePrimaryCtxRetain:crash"
        )
        assert verdict.machine["failures"]["cuda"] is None, "a context was made"
        assert "transfers-unknown" in verdict.diagnoses


@pytest.mark.parametrize(
    ("trait", "links"), [("bridge", [4, 0]), ("switch", [4, 4]), ("hidden", [0, 0])]
)
def test_nvlinks_are_followed(examine, trait, links):
    assert examine("--measure", "none", traits=f"nvlink-{trait}").machine["nvlinks"][0][1:] == links


@pytest.mark.parametrize(
    ("fault", "source", "words"),
    [
        ("cuInit:crash", "cuda", "crashed while starting (signal: 6"),
        ("cuInit:fail", "cuda", "cuInit gave error 4242"),
        ("nvmlInit_v2:crash", "nvml", "crashed"),
        ("nvmlInit_v2:fail", "nvml", "driver is not loaded"),
        ("vkCreateInstance:crash", "vulkan", "crashed"),
    ],
)
def test_one_broken_driver_does_not_stop_the_others(examine, fault, source, words):
    machine = examine(fault=fault).machine
    assert words in machine["failures"][source]
    assert [gpu["uuid"][-1] for gpu in machine["gpus"]] in (["0", "1", "2"], ["2", "1", "0"])
    assert bool(machine["gpus"][0]["pinned"]["to_gpu_gbs"]) == (source != "cuda")


def test_a_hang_keeps_what_came_before_and_leaves_no_process(examine, pinwatch):
    verdict = examine("--driver-timeout", "3", fault="cuCtxEnablePeerAccess:hang")
    words = "hung for 3 s while copying between GPUs 2 and 1 with peer access on"
    assert verdict.severities()["failed-peer-copy"] == "problem"
    assert words in verdict.words("failed-peer-copy")
    assert "GPUs 0 and 1, GPUs 0 and 2" in verdict.words("transfers-unknown")
    assert verdict.machine["peers_off"]["one_way_gbs"][2][1] == 10.21
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            assert (process / "exe").readlink() != pinwatch.binary


def test_one_pair_that_fails_does_not_stop_the_next(examine):
    verdict = examine(fault="cuCtxEnablePeerAccess:fail")
    assert "cuCtxEnablePeerAccess gave error 4242" in verdict.words("failed-peer-copy")
    assert_matrix(verdict.machine["peers_off"]["latency_us"], lambda a, b: 15)


def test_a_missing_function_is_named(examine):
    verdict = examine(flags=["-DNO_STOPWATCH"])
    assert "the driver lacks cuEventElapsedTime" in verdict.words("transfers-unknown")
    assert verdict.machine["peer_access"][0][1]


def test_a_bare_metal_sysfs_is_joined_with_the_drivers(examine, tmp_path):
    def write(path, text):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else f"{text}\n".encode())

    def link(directory, target):
        (tmp_path / directory).mkdir(parents=True, exist_ok=True)
        (tmp_path / directory / target.name).symlink_to(target)

    def add(parent, address, vendor, kind, node=0):
        acs_on = bytes(256) + bytes.fromhex("0d0001005f001d00") + bytes(3832)
        facts = {"vendor": vendor, "device": "0x1", "class": kind, "numa_node": node}
        for name, text in (facts | {"config": acs_on}).items():
            write(parent / address / name, text)
        link("sys/bus/pci/devices", parent / address)
        return parent / address

    bus, bridge = tmp_path / "sys/devices/pci0000:00", ("0x10b5", "0x060400")
    switch = add(add(bus, "0000:00:01.0", *bridge), "0000:01:00.0", *bridge)
    for slot, address in enumerate(addresses(2)):
        add(add(switch, f"0000:02:0{slot}.0", *bridge), address, "0x10de", "0x030200")
    add(bus, "0000:00:02.0", "0x1a03", "0x030000")
    add(bus, "0000:00:03.0", "0x10de", "0x040300")
    adapter = add(bus, "0000:00:04.0", "0x15b3", "0x020700", node=1) / "infiniband/mlx5_0"
    write(adapter / "ports/1/state", "4: ACTIVE")
    link("sys/class/infiniband", adapter)
    write(tmp_path / "sys/class/iommu/dmar0/intel-iommu/cap", f"{1 << 33 | 1 << 36:x}")
    write(tmp_path / "sys/class/iommu/dmar1/intel-iommu/cap", f"{1 << 34:x}")
    write(tmp_path / "sys/class/iommu/dmar2/intel-iommu/cap", f"{3 << 34:x}")
    write(tmp_path / "proc/cpuinfo", "flags : fpu vme")

    verdict = examine(gpus=2, traits="shared-link")
    assert verdict.severities() == {
        "shared-upstream-link": "problem",
        "acs-redirect": "problem",
        "far-from-adapter": "advice",
    }
    assert [gpu["name"] for gpu in verdict.machine["gpus"]] == ["Mock GPU"] * 2
    assert [len(iommu["page_sizes"]) for iommu in verdict.machine["iommus"]] == [1, 2, 3]
    assert len(verdict.machine["adapters"]) == 1


def test_with_no_sysfs_and_no_gpu_the_reasons_are_given(examine):
    verdict = examine(gpus=0)
    assert verdict.severities() == {"no-gpu": "unknown"}
    assert "sys/bus/pci/devices cannot be read" in verdict.words("no-gpu")
    assert "cuInit gave error 100" in verdict.words("no-gpu")
    assert (verdict.machine["guest"], verdict.machine["iommus"]) == (None, None)


def test_the_real_vulkan_loader_shows_llvmpipe_as_software(pinwatch):
    manifests = list(Path("/usr/share/vulkan/icd.d").glob("lvp_icd*.json"))
    if not manifests:
        pytest.skip("llvmpipe is not installed; scripts/setup installs it")

    def machine(manifest):
        return doctor(pinwatch, "--measure", "none", env={"VK_ICD_FILENAMES": manifest}).machine

    [[device]] = machine(":".join(map(str, manifests)))["vulkan_groups"]
    assert device["software"]
    assert device["name"].startswith("llvmpipe")
    assert "no Vulkan 1.1 driver" in machine("/nonexistent")["failures"]["vulkan"]
