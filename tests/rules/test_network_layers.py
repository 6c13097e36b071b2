"""Each network layer is judged by what it hears and what it copies. The caches are mocks."""

import pytest

from harness.guard import GUARD
from harness.hazards import VERBS_PROGRAMS
from harness.process import Command

RULE = "stale-registration"
LIKELY, LATENT = {(RULE, "likely")}, {(RULE, "latent")}
LARGE = 1 << 20
SLINGSHOT = 'mount -t tmpfs tmpfs /sys/class && mkdir /sys/class/cxi && exec "$@"'


@pytest.fixture(scope="module")
def program(builder, standin):
    mock = builder.library(VERBS_PROGRAMS / "mock_verbs.c")

    def build(mpi, layer, release, length, memory="registered", source="lazy_cache.c"):
        compiler = Command(["gcc", "-g", "-shared", "-fPIC", VERBS_PROGRAMS / source, mock])
        cache = builder.compile(compiler, f"{layer}.so")
        built = standin.program(VERBS_PROGRAMS / "cached_send.c", mpi=mpi, flags=[cache, mock])
        return built.with_arguments(release, str(length), memory)

    return build


@pytest.fixture(scope="module")
def report(pinwatch, program, mpich):
    return lambda *arguments, **env: pinwatch.record(
        program(mpich, *arguments).with_env(env)
    ).report()


def test_a_release_that_libfabric_hears_is_silent_although_it_deregisters_later(report):
    report("libfabric", "libc", LARGE).assert_silent()
    assert report("libfabric", "raw", LARGE).verdicts == LIKELY


@pytest.mark.parametrize("monitor", ["userfaultfd", "kdreg2"])
def test_under_a_kernel_monitor_so_is_a_raw_one(report, monitor):
    report("libfabric", "raw", LARGE, FI_MR_CACHE_MONITOR=monitor).assert_silent()


@pytest.mark.parametrize(
    ("layer", "length", "verdicts"),
    [
        ("libucp-mock", 3000, LIKELY),
        ("libucp-mock", 8, LATENT),
        ("libfabric", 64 << 10, LATENT),
        ("libfabric", 256 << 10, LIKELY),
    ],
)
def test_each_layer_has_its_own_copy_threshold(report, layer, length, verdicts):
    assert report(layer, "raw", length).verdicts == verdicts


def test_psm3_has_a_setting_of_its_own(report):
    (finding,) = report("libpsm3-fi", "raw", LARGE).findings
    assert finding.settings == {"PSM3_MR_CACHE_MODE": "0"}


def test_open_mpi_keeps_its_own_cache_on_top_of_a_layer(pinwatch, program, openmpi):
    job = openmpi.launch(
        program(openmpi, "libfabric", "raw", LARGE), "--mca", "pml", "ob1", ranks=1
    )
    (finding,) = pinwatch.record(job).report().findings
    assert set(finding.settings) == {"FI_MR_CACHE_MAX_COUNT", "OMPI_MCA_mpi_leave_pinned"}


def test_a_dma_buf_with_no_known_address_is_listed(report):
    (process,) = report("libfabric", "libc", LARGE, "dmabuf")["processes"]
    assert "could go stale unseen" in " ".join(process["blind_spots"])


@pytest.mark.parametrize("settings", [{}, GUARD], ids=["plain", "guarded"])
def test_a_cache_is_trusted_to_notice_a_new_device_block(report, settings):
    trusted = report("libucp-mock", "libc", LARGE, "device", **settings)
    trusted.assert_silent()
    assert len(trusted.blind_spots("the old key")) == 1


@pytest.mark.parametrize(
    ("then", "verdicts"), [("key", {(RULE, "confirmed")}), ("renewed", set()), ("evicted", set())]
)
def test_no_doubt_is_listed_if_the_trace_shows_what_the_cache_did(report, then, verdicts):
    shown = report("libucp-mock", "libc", LARGE, f"device-{then}")
    assert (shown.verdicts, shown.blind_spots("the old key")) == (verdicts, [])


def test_slingshots_registrations_are_seen(report):
    def on_slingshot(release, **settings):
        return report("libfabric", release, LARGE, "registered", "slingshot_cache.c", **settings)

    (finding,) = on_slingshot("raw").findings
    assert (finding["level"], finding.event("registration")["call"]) == ("likely", "cxil_map")
    assert finding.settings == {"FI_MR_CACHE_MONITOR": "userfaultfd"}
    on_slingshot("libc").assert_silent()
    assert on_slingshot("raw", MOCK_UNCACHED="1").alarms == []
    assert on_slingshot("raw", MOCK_ON_DEMAND="1").alarms == []


def test_a_slingshot_adapter_that_mpi_does_not_use_changes_nothing(pinwatch, program, mpich):
    job = program(mpich, "libfabric", "raw", LARGE, "unregistered").with_env({"UCX_TLS": "self"})
    job = job.under("unshare", "--map-root-user", "--mount", "sh", "-c", SLINGSHOT, "sh")
    report = pinwatch.record(job).report()
    assert report.verdicts == LATENT
    assert "Slingshot" not in report["processes"][0]["transport"]
