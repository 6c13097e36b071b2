"""doctor reads the real sysfs of a q35 guest, and agrees with lspci.

QEMU emulates no GPU, so the mock driver claims three of its display adapters.
"""

import os
import re
import shutil

import pytest

from harness.lab import BOOT_SECONDS, NOBODY
from harness.machines import Verdict, mock_driver
from harness.paths import SCRIPTS
from harness.process import Command, Result, Word, run

pytestmark = pytest.mark.lab

DEVICES = [
    "intel-iommu,aw-bits=48",
    "ioh3420,id=old,addr=10,chassis=1",
    "x3130-upstream,id=switch,bus=old",
    "xio3130-downstream,id=left,bus=switch,chassis=2",
    "xio3130-downstream,id=right,bus=switch,chassis=3",
    "bochs-display,bus=left,romfile=",
    "bochs-display,bus=right,romfile=",
    "pcie-root-port,id=new,addr=11,chassis=4,x-speed=8,x-width=8",
    "bochs-display,bus=new,romfile=",
    "pxb-pcie,id=far,addr=12,bus_nr=128,numa_node=1",
    "pcie-root-port,id=farport,bus=far,chassis=5",
    "e1000e,bus=farport,romfile=",
]
QEMU = ["-machine", "q35"]
for node in (0, 1):
    QEMU += ["-object", f"memory-backend-ram,id=ram{node},size=1G"]
    QEMU += ["-numa", f"node,cpus={node},memdev=ram{node}"]
for device in DEVICES:
    QEMU += ["-device", device]

GPUS = ["0000:03:00.0", "0000:04:00.0", "0000:05:00.0"]
NEW_PORT, FAR_PORT, ADAPTER = "0000:00:11.0", "0000:80:00.0", "0000:81:00.0"


@pytest.fixture(scope="module")
def outputs(work, builder, pinwatch):
    """What each command printed, in one boot."""
    if not (shutil.which("qemu-system-x86_64") and shutil.which("lspci")):
        pytest.skip("this needs QEMU and lspci; scripts/setup installs them")
    doctor = Command([pinwatch.binary, "doctor", "--measure", "none"], mock_driver(builder, GPUS))
    as_json = doctor.with_arguments("--format", "json")
    nobody = ["setpriv", f"--reuid={os.getuid() or NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
    lspci = Command(["lspci", "-D", "-PP", "-n", "-vvv"])
    commands = {
        # Linux has turned ACS on at both ports that have it.
        "setpci": Command(["setpci", "-s", FAR_PORT, "ECAP_ACS+6.w=0000"]),
        "lspci": lspci,
        "root": as_json,
        "unprivileged": as_json.under(*nobody),
        "text": doctor,
        "lspci-after": lspci,
    }
    directory = work / "topology"
    directory.mkdir()
    lines = [f"{command} >{directory / name}" for name, command in commands.items()]
    lab: list[Word] = [SCRIPTS / "rdma-lab", "--dir", work]
    lab += [word for argument in QEMU for word in ("--qemu", argument)]
    lab += ["--kernel-option", "intel_iommu=on", "--kernel-option", "hugepages=6"]
    run(Command([*lab, "--", "bash", "-exc", "\n".join(lines)]), timeout=2 * BOOT_SECONDS).expect(0)
    return {
        name: Result(command, 0, (directory / name).read_text(), "")
        for name, command in commands.items()
    }


@pytest.fixture(scope="module", params=["root", "unprivileged"])
def verdict(request, outputs):
    return Verdict.of(outputs[request.param])


def devices_of(verdict):
    return {device["address"]: device for device in verdict.machine["pci"]}


def lspci_devices(output):
    """lspci's own reading of configuration space, in the terms of a profile."""
    devices = {}
    for text in output.stdout.strip().split("\n\n"):
        path, kind, identity = text.split()[:3]
        *above, address = (f"0000:{part[-7:]}" for part in path.split("/"))
        device = {"parent": above[-1] if above else None, "class": kind[:4], "id": identity}
        node = re.search(r"NUMA node: (\d+)", text)
        device["numa_node"] = int(node[1]) if node else None
        device["link"] = {}
        for register, prefix in (("LnkSta", ""), ("LnkCap", "max_")):
            line = "".join(re.findall(rf"{register}:.*", text))
            speed, width = re.search(r"([\d.]+)GT/s", line), re.search(r"x([1-9]\d*)", line)
            device["link"][f"{prefix}speed_gts"] = float(speed[1]) if speed else None
            device["link"][f"{prefix}width"] = int(width[1]) if width else None
        redirects = re.search(r"ACSCtl:.*ReqRedir([+-])", text)
        acs = {"+": "on", "-": "off"}[redirects[1]] if redirects else "absent"
        devices[address] = device | {"acs": acs if device["class"] == "0604" else None}
    return devices


def test_the_tree_and_its_links_are_what_lspci_reads(outputs, verdict):
    def compared(devices):
        fields = ("parent", "class", "id", "numa_node", "link")
        return {at: {field: device[field] for field in fields} for at, device in devices.items()}

    devices = devices_of(verdict)
    assert compared(devices) == compared(lspci_devices(outputs["lspci"]))
    assert devices[GPUS[1]]["parent"] == "0000:02:01.0"
    assert devices[NEW_PORT]["link"]["max_speed_gts"] == devices[NEW_PORT]["link"]["max_width"] == 8


def test_root_reads_acs_as_lspci_does(outputs):
    states = {at: it["acs"] for at, it in devices_of(Verdict.of(outputs["root"])).items()}
    assert states == {at: it["acs"] for at, it in lspci_devices(outputs["lspci"]).items()}
    assert (states[NEW_PORT], states[FAR_PORT]) == ("on", "off")


def test_a_port_with_only_the_acsviol_flag_has_no_acs(outputs):
    port = outputs["lspci"].stdout.split("\n0000:00:10.0 ")[1].split("\n\n")[0]
    assert "ACSViol" in port
    assert devices_of(Verdict.of(outputs["root"]))["0000:00:10.0"]["acs"] == "absent"


def test_without_root_acs_is_unknown(outputs):
    assert {it["acs"] for it in Verdict.of(outputs["unprivileged"]).machine["pci"]} == {None}


def test_the_guest_and_its_emulated_ports_are_named(outputs, verdict):
    assert (verdict.machine["guest"], verdict.machine["hypervisor"]) == (True, "QEMU")
    assert {at: it["emulated"] for at, it in devices_of(verdict).items() if it["emulated"]} == {
        "0000:00:10.0": "ioh3420",
        "0000:01:00.0": "x3130-upstream",
        "0000:02:00.0": "xio3130-downstream",
        "0000:02:01.0": "xio3130-downstream",
        NEW_PORT: "pcie-root-port",
        FAR_PORT: "pcie-root-port",
    }
    assert "ioh3420, pcie-root-port, x3130-upstream, xio3130" in verdict.words("emulated-ports")
    assert "problem" not in verdict.severities().values()
    assert "\n      0000:02:01.0 switch port, emulated (xio3130" in outputs["text"].stdout


def test_the_iommu_memory_and_adapters_are_those_of_the_guest(verdict):
    machine = verdict.machine
    assert machine["iommus"] == [{"name": "dmar0", "page_sizes": [4 << 10, 2 << 20, 1 << 30]}]
    assert devices_of(verdict)[GPUS[0]]["iommu_domain"].startswith("DMA")
    assert machine["huge_pages"] == [{"size": 2 << 20, "count": 6}]
    assert machine["numa_nodes"] == [
        {"id": 0, "cpus": "0", "distances": [10, 20]},
        {"id": 1, "cpus": "1", "distances": [20, 10]},
    ]
    assert machine["adapters"] == [
        {"name": "rxe0", "address": None, "rdma": True, "up": True, "numa_node": None},
        {"name": None, "address": ADAPTER, "rdma": False, "up": None, "numa_node": 1},
    ]


def test_no_register_is_changed(outputs):
    assert outputs["lspci-after"].stdout == outputs["lspci"].stdout
