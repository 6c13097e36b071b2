"""Machines with several GPUs, as a profile's `machine`.

The rates of the host and its two guests, and of the two RTX 3090s, are from users' reports.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from harness.machines import Facts

Figures = Sequence[tuple[float, float, float]]

X16 = {"speed_gts": 8, "width": 16, "max_speed_gts": 8, "max_width": 16}
IDLE = X16 | {"speed_gts": 2.5}

# One way, both ways and latency; on the same switch, the same socket and the other socket.
HOST = [(13.4, 25.3, 5.8), (10.2, 19.7, 6.5), (11.2, 19.7, 15.1)]
ON_ROOT_BUS = [(10.0, 10.5, 13.5), (11.3, 19.1, 13.6), (11.1, 19.7, 14.5)]
BEHIND_PORTS = [(3.1, 5.35, 16.6)] * 3


def matrix(count: int, cell: Callable[[int, int], object]) -> list[list[object]]:
    return [[None if a == b else cell(a, b) for b in range(count)] for a in range(count)]


def copies(count: int, figures: Figures) -> Facts:
    def of(column: int) -> Callable[[int, int], float]:
        return lambda a, b: figures[(a // 2 != b // 2) + (a // 4 != b // 4)][column]

    names = ("one_way_gbs", "both_ways_gbs", "latency_us")
    return {name: matrix(count, of(column)) for column, name in enumerate(names)}


def at(bus: int, slot: int = 0) -> str:
    return f"0000:{bus:02x}:{slot:02x}.0"


def device(address: str, parent: str | None = None, **facts: object) -> Facts:
    return {"address": address, "parent": parent, "link": X16, "acs": "off", **facts}


def gpus_alone(count: int, figures: Figures) -> Facts:
    rates = {"to_gpu_gbs": 12, "to_host_gbs": 12}
    common = {"link": IDLE, "loaded_link": X16, "pinned": rates, "pageable": rates}
    gpus: list[Facts] = [
        {"address": at(0x40 + n), "active_nvlinks": 0, **common} for n in range(count)
    ]
    return {
        "gpus": gpus,
        "pci": [device(gpu["address"]) for gpu in gpus],
        "iommus": [],
        "peer_access": matrix(count, lambda a, b: True),
        "peers_on": copies(count, figures),
    }


def add_switches(
    machine: Facts, per_switch: int, models: Sequence[str | None] = (None,) * 3
) -> Facts:
    """Puts GPU n behind root port 00:0s.0, switch 1s:00.0 and its port 2s:0n.0."""
    for number, gpu in enumerate(list(machine["pci"])):
        switch = number // per_switch
        root, upstream, port = at(0, switch), at(0x10 + switch), at(0x20 + switch, number)
        gpu |= {"parent": port, "link": IDLE}
        if number % per_switch == 0:
            machine["pci"].append(device(root, emulated=models[0]))
            machine["pci"].append(device(upstream, root, emulated=models[1]))
        machine["pci"].append(device(port, upstream, emulated=models[2]))
    return machine


def host(figures: Figures = HOST) -> Facts:
    machine: Facts = add_switches(gpus_alone(8, figures), 2) | {"guest": False}
    for number, gpu in enumerate(machine["gpus"]):
        gpu["numa_node"] = number // 4
    return machine


def change(machine: Facts, prefix: str, **facts: object) -> Facts:
    """Changes the PCI devices whose bus and slot start so."""
    for it in machine["pci"]:
        if it["address"].startswith(f"0000:{prefix}"):
            it |= facts
    return machine


def rtx_3090s() -> Facts:
    machine = gpus_alone(2, [(50, 100, 2)])
    machine["nvlinks"] = matrix(2, lambda a, b: 4)
    for number, gpu in enumerate(machine["gpus"]):
        gpu |= {"uuid": f"uuid-{number}", "numa_node": number, "active_nvlinks": 4}
    machine["adapters"] = [{"name": "mlx4_0", "rdma": True, "numa_node": 1}]
    llvmpipe = {"name": "llvmpipe", "software": True}
    machine["vulkan_groups"] = [[llvmpipe], [{"uuid": "uuid-1"}], [{"uuid": "UUID-0"}]]
    return machine
