"""A profile's `machine` is read whatever it holds, and what a real GPU saved stays readable."""

import json
import random

import pytest

from harness.machines import STORED_MACHINES, doctor, write_profile
from harness.topologies import ON_ROOT_BUS, at, change, host, rtx_3090s

H200 = STORED_MACHINES / "h200.json"
ESCAPE = "\x1b[2J\u202e"


def test_the_stored_h200_reads_as_it_was_saved(pinwatch):
    verdict = doctor(pinwatch, "--load", H200)
    assert verdict.diagnoses == {}
    saved = json.loads(H200.read_text())["machine"]
    assert_kept(saved, verdict.machine)
    text = pinwatch("doctor", "--load", H200).expect(0).stdout
    assert f"pinned    {saved['gpus'][0]['pinned']['to_gpu_gbs']:.1f} GB/s to the GPU" in text
    assert "group 0: GPU 0\n" in text


def assert_kept(saved, read):
    """Later versions may add fields."""
    if isinstance(saved, dict):
        for key, value in saved.items():
            assert_kept(value, read[key])
    elif isinstance(saved, list):
        for value, other in zip(saved, read, strict=True):
            assert_kept(value, other)
    else:
        assert read == saved


def test_matrices_show_what_is_known(pinwatch):
    machine = rtx_3090s() | {"peers_off": {"latency_us": [[0, 15.25], [-1], [3, 3, 3]]}}
    text = pinwatch("doctor", "--load", write_profile(pinwatch, machine)).expect(0).stdout
    assert "      0       -     NV4\n" in text
    assert (
        "  latency in µs, peer access off\n"
        "    GPU       0       1\n"
        "      0       -    15.2\n"
        "      1       ?       -\n"
    ) in text
    assert "CUDA's peers that share a group: 0 of 1 pair\n" in text


def spoil(value, chance, dice):
    """Keeps each value's type, so that the profile is still read."""
    if isinstance(value, dict):
        kept = [key for key in value if dice.random() >= chance]
        return {key: spoil(value[key], chance, dice) for key in kept}
    if isinstance(value, list):
        items = [spoil(item, chance, dice) for item in value]
        return (
            (items * 2)[: dice.randrange(2 * len(items) + 1)] if dice.random() < chance else items
        )
    if value in (None, "on", "off") or dice.random() >= chance:
        return value
    if isinstance(value, bool):
        return not value
    if isinstance(value, float):
        return dice.choice([0.0, -1.0, 1e308, 5e-324])
    if isinstance(value, int):
        return dice.choice([0, 1, 2**31 - 1])
    # Among these addresses, parents form loops.
    return at(dice.choice([0, 0x10, 0x20, 0x40])) if value.startswith("0000:") else value + ESCAPE


@pytest.mark.parametrize("chance", [0.02, 0.1, 0.4])
def test_absurd_values_are_judged_and_stay_text(pinwatch, chance):
    dice = random.Random(7)
    machines = [
        change(host(ON_ROOT_BUS), "", acs="on", emulated="port", driver="vfio-pci"),
        rtx_3090s() | {"numa_nodes": [{"id": 1, "cpus": "0", "distances": [10, 20]}]},
        json.loads(H200.read_text())["machine"] | {"failures": {"cuda": "a", "vulkan": "b"}},
    ]
    for machine in machines * 15:
        profile = write_profile(pinwatch, spoil(machine, chance, dice))
        text = pinwatch("doctor", "--load", profile).expect(0, 1).stdout
        assert not set(text) & {"\x1b", "\u202e"}


@pytest.mark.parametrize(
    ("machine", "words"),
    [
        ({"gpus": [{}] * 257}, "past its limit of 256"),
        ({"gpus": [{"address": "0; reboot"}]}, '"0; reboot" is not a PCI address'),
        ({"gpus": [{"link": {"width": -1}}]}, "integer `-1`"),
        ({"pci": [{"acs": "maybe"}]}, "expected one of `on`, `off`, `absent`"),
    ],
)
def test_what_no_machine_can_have_is_refused(pinwatch, machine, words):
    assert words in pinwatch("doctor", "--load", write_profile(pinwatch, machine)).expect(2).stderr


def test_an_address_may_be_spelled_as_nvidia_smi_does(pinwatch):
    machine = host()
    machine["gpus"][0]["address"] = machine["pci"][0]["address"] = "00000000:4A:00.0"
    verdict = doctor(pinwatch, "--load", write_profile(pinwatch, machine))
    assert (verdict.machine["gpus"][0]["address"], verdict.diagnoses) == ("0000:4a:00.0", {})
