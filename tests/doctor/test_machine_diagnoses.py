"""doctor judges machines from their profiles."""

import pytest

from harness.machines import doctor, write_profile
from harness.topologies import (
    BEHIND_PORTS,
    HOST,
    IDLE,
    ON_ROOT_BUS,
    X16,
    add_switches,
    at,
    change,
    copies,
    device,
    gpus_alone,
    host,
    rtx_3090s,
)

PAGE_SIZES = [4 << 10, 2 << 20, 1 << 30]


@pytest.fixture
def judge(pinwatch):
    return lambda machine: doctor(pinwatch, "--load", write_profile(pinwatch, machine))


def test_the_healthy_host_is_quiet(judge):
    assert judge(host()).diagnoses == {}
    # Peer access does nothing between sockets, and PCIe alone makes no Vulkan group.
    machine = host()
    machine["peers_off"] = copies(8, [HOST[2]] * 3)
    machine["vulkan_groups"] = [[{"uuid": str(number)}] for number in range(8)]
    for number, gpu in enumerate(machine["gpus"]):
        gpu["uuid"] = str(number)
    assert judge(change(machine, "00", acs="on")).diagnoses == {}


def test_a_guest_on_the_root_bus_shares_upstream_links(judge):
    machine = gpus_alone(8, ON_ROOT_BUS) | {"guest": True, "peers_off": copies(8, ON_ROOT_BUS)}
    verdict = judge(machine)
    assert verdict.severities() == {
        "shared-upstream-link": "problem",
        "peer-access-no-gain": "advice",
        "guest-peer-latency": "advice",
    }
    pairs = ", ".join(
        f"GPUs {a} and {a + 1} (10.0 GB/s one way, 10.5 both ways)" for a in (0, 2, 4, 6)
    )
    assert f": {pairs}. " in verdict.words("shared-upstream-link")
    assert "ACS on the host's switch" in verdict.words("shared-upstream-link")
    assert "1 GiB huge pages" in verdict.words("guest-peer-latency")


def test_a_guest_behind_emulated_ports_is_slow_for_no_established_cause(judge):
    def guest(figures):
        models = ("ioh3420", "x3130-upstream", "xio3130-downstream")
        machine = add_switches(gpus_alone(4, figures), 4, models) | {"guest": True}
        return change(machine, "", acs="on", link=X16 | {"width": 1})

    verdict = judge(guest(BEHIND_PORTS) | {"peers_off": copies(4, BEHIND_PORTS)})
    assert verdict.severities() == {
        "slow-peer-copy": "problem",
        "emulated-ports": "advice",
        "peer-access-no-gain": "advice",
        "guest-peer-latency": "advice",
    }
    assert "its cause is not established" in verdict.words("emulated-ports")
    assert judge(guest(HOST)).diagnoses == {}


@pytest.mark.parametrize(
    ("acs", "cause", "other"),
    [
        ("on", "ACS is on at their switch", {"acs-redirect": "problem"}),
        ("off", "the cause is not known", {}),
        ("absent", "the cause is not known", {}),
        (None, "its state here is unknown", {"acs-unknown": "unknown"}),
    ],
)
def test_acs_is_blamed_only_where_it_is_on(judge, acs, cause, other):
    verdict = judge(change(host(ON_ROOT_BUS), "2", acs=acs))
    assert verdict.severities() == {"shared-upstream-link": "problem"} | other
    assert cause in verdict.words("shared-upstream-link")


def test_acs_that_measurably_costs_no_bandwidth_is_advice(judge):
    verdict = judge(change(host(), "21", acs="on"))
    assert verdict.severities() == {"acs-redirect": "advice"}
    assert verdict.diagnoses["acs-redirect"]["fixes"][1:] == [
        f"setpci -s {port} ECAP_ACS+6.w=0000" for port in ("0000:21:02.0", "0000:21:03.0")
    ]


def test_acs_at_one_switch_is_not_blamed_for_the_others(judge):
    verdict = judge(change(host(ON_ROOT_BUS), "21", acs="on"))
    assert "for some of these pairs" in verdict.words("shared-upstream-link")


def with_adapter(link=X16, acs="off"):
    machine = host()
    machine["pci"] += [
        device(at(0x20, 9), at(0x10), acs=acs),
        device(at(9), at(0x20, 9), link=link),
    ]
    return machine | {"adapters": [{"name": "mlx5_0", "address": at(9), "rdma": True}]}


def test_acs_between_a_gpu_and_its_adapter_is_found(judge):
    assert "GPU 1 and mlx5_0. " in judge(with_adapter(acs="on")).words("acs-redirect")


def test_nvlink_is_sound_but_vulkan_cannot_use_it(judge):
    verdict = judge(rtx_3090s())
    assert verdict.severities() == {
        "vulkan-no-device-group": "advice",
        "far-from-adapter": "advice",
    }
    assert "the link works: CUDA copies at 50.0" in verdict.words("vulkan-no-device-group")
    assert "CUDA peer copy" in verdict.words("vulkan-no-device-group")
    assert "for GPU 0 on node 0: " in verdict.words("far-from-adapter")
    assert "mlx4_0 on node 1" in verdict.words("far-from-adapter")


@pytest.mark.parametrize(
    ("groups", "expected"),
    [
        ([[{"software": True}], [{"uuid": "uuid-0"}, {"uuid": "uuid-1"}]], {}),
        ([[{"uuid": "uuid-0", "software": True}], [{"uuid": "uuid-1"}]], {"vulkan-unknown"}),
        (None, {"vulkan-unknown"}),
    ],
)
def test_only_gpus_that_vulkan_lists_are_compared(judge, groups, expected):
    verdict = judge(rtx_3090s() | {"vulkan_groups": groups, "adapters": []})
    assert set(verdict.diagnoses) == set(expected)


def test_a_slow_nvlink_is_not_called_sound(judge):
    verdict = judge(rtx_3090s() | {"peers_on": copies(2, HOST)})
    assert verdict.severities()["slow-nvlink"] == "problem"
    assert "the link works" not in verdict.words("vulkan-no-device-group")


def test_nodes_of_one_socket_and_adapters_that_are_down_are_not_far(judge):
    nodes = [{"id": 0, "distances": [10, 12]}, {"id": 1, "distances": [12, 10]}]
    assert "far-from-adapter" not in judge(rtx_3090s() | {"numa_nodes": nodes}).diagnoses
    machine = rtx_3090s()
    machine["adapters"].append({"rdma": True, "numa_node": 0, "up": False})
    assert "far-from-adapter" in judge(machine).diagnoses
    machine["adapters"][1]["up"] = True
    assert "far-from-adapter" not in judge(machine).diagnoses


@pytest.mark.parametrize(
    ("sizes", "pool", "words"),
    [
        (PAGE_SIZES, 0, "no 1 GiB huge pages"),
        (PAGE_SIZES[:2], 0, "no 2 MiB huge pages"),
        (None, 0, "if this IOMMU supports them"),
        (PAGE_SIZES[:1], 0, None),
        (PAGE_SIZES, 64, None),
    ],
)
def test_a_host_of_guests_is_told_the_largest_pages_of_its_iommu(judge, sizes, pool, words):
    machine = change(host(), "4", driver="vfio-pci")
    machine |= {"iommus": [{"page_sizes": sizes}], "huge_pages": [{"size": 1 << 30, "count": pool}]}
    verdict = judge(machine)
    assert words in verdict.words("iommu-small-pages") if words else verdict.diagnoses == {}


def test_only_a_translating_iommu_is_remarked_on(judge):
    assert judge(change(host(), "4", iommu_domain="identity")).diagnoses == {}
    assert set(judge(change(host(), "4", iommu_domain="DMA-FQ")).diagnoses) == {"iommu-translation"}


def with_gpu(**facts):
    machine = host()
    machine["gpus"][3] |= facts
    return machine


NARROW = X16 | {"width": 4}


@pytest.mark.parametrize(
    ("machine", "code", "words"),
    [
        (with_gpu(loaded_link=IDLE), "degraded-link", "GPU 3 under load (2.5 of 8 GT/s)"),
        (change(host(), "11", link=NARROW), "degraded-link", "switch at 0000:11:00.0 (x4 of x16)"),
        (with_adapter(IDLE | {"width": 8}), "degraded-link", "mlx5_0 (x8 of x16, 2.5 of 8 GT/s)"),
        (with_gpu(loaded_link={}, link=NARROW), "narrow-idle-link", "GPU 3 (x4 of x16)"),
        (with_gpu(pinned={"to_gpu_gbs": 6, "to_host_gbs": 12}), "slow-host-copy", "6.0 of 15.8"),
        (with_gpu(pinned={}, unmeasured="in use"), "transfers-unknown", "GPU 3 (in use)"),
        (with_gpu(active_nvlinks=None), "nvml-unknown", "GPU 3"),
        (with_gpu(address=None), "pci-unknown", "GPU 3"),
        (host() | {"iommus": None}, "iommu-unknown", "/sys/class/iommu"),
        (host() | {"peers_on": {}}, "transfers-unknown", "GPUs 0 and 4 and 24 more"),
        (host([(-13, 0, -1)] * 3), "transfers-unknown", "GPUs 0 and 1"),
        ({}, "no-gpu", "no path between GPUs was judged"),
    ],
)
def test_one_fact_gives_one_diagnosis(judge, machine, code, words):
    verdict = judge(machine)
    assert list(verdict.diagnoses) == [code]
    assert words in verdict.words(code)


def test_links_that_only_rest_or_fill_their_slot_raise_no_alarm(judge):
    assert judge(with_gpu(loaded_link={})).diagnoses == {}
    assert judge(with_gpu(link=NARROW)).diagnoses == {}
    assert judge(change(host(), "1", link=IDLE)).diagnoses == {}
    slot = NARROW | {"max_width": 4}
    assert judge(change(change(host(), "00", link=slot), "1", link=NARROW)).diagnoses == {}
