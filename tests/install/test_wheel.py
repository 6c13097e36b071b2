"""The wheel, built from the source package, works where there is no Rust and on old systems."""

import re
import sys
import zipfile
from pathlib import Path

import pytest

from harness import aarch64, particles
from harness.build import Builder
from harness.lab import Job, Lab
from harness.paths import ROOT, SCRIPTS
from harness.pinwatch import Pinwatch
from harness.process import Command, output_of, run

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    directory = tmp_path_factory.mktemp("wheel")
    output_of(SCRIPTS / "build-wheel", directory, timeout=3600)
    (wheel,) = directory.glob("pinwatch-*manylinux_2_17_x86_64*.whl")
    tools = directory / "venv/bin"
    output_of(sys.executable, "-m", "venv", tools.parent)
    run(Command([tools / "pip", "install", "--no-index", wheel], {"PATH": str(tools)})).expect(0)
    return Pinwatch(tools / "pinwatch", directory)


def exports(library):
    """(version, name) pairs. objdump puts a version that is not the default in parentheses."""
    lines = output_of("objdump", "-T", library).splitlines()
    return {tuple(line.split()[-2:]) for line in lines if re.match(r"[0-9a-f]{16} (?!.*UND)", line)}


def test_it_finds_the_hazard_in_a_job(installed, standin, openmpi):
    report = installed.record(openmpi.launch(particles.program(standin, openmpi))).report()
    assert report.verdicts == {("stale-registration", "latent")}
    particles.assert_tells_the_story(report, "first-use")


def test_program_and_library_need_no_glibc_after_2_17(installed):
    for binary in (installed.binary, installed.library()):
        minors = re.findall(r"GLIBC_2\.(\d+)", output_of("objdump", "-T", binary))
        assert max(map(int, minors)) <= 17, binary


def test_the_library_exports_what_an_ordinary_build_does(installed, pinwatch):
    from_wheel = exports(installed.library())
    assert ("(GLIBC_2.2.5)", "munmap") in from_wheel
    assert from_wheel == exports(pinwatch.library())


def test_an_exception_passes_through_a_hook(installed, builder, openmpi):
    program = builder.program(ROOT / "tests/programs/wheel/throw.cpp", mpi=openmpi)
    assert installed.record(openmpi.launch(Command([program]), ranks=1)).job.stdout == "caught\n"


def test_the_wheel_for_aarch64_runs_there(work, pinwatch, tmp_path):
    output_of(SCRIPTS / "build-wheel", "--arch", "aarch64", tmp_path, timeout=3600)
    (wheel,) = tmp_path.glob("pinwatch-*manylinux_2_17_aarch64*.whl")
    with zipfile.ZipFile(wheel) as archive:
        (name,) = [it for it in archive.namelist() if it.endswith("/scripts/pinwatch")]
        binary = Path(archive.extract(name, work))
    binary.chmod(0o755)
    mpi, builder = aarch64.cross_mpi("openmpi"), Builder(work, tool_prefix=aarch64.TOOL_PREFIX)
    throws = Command([builder.program(ROOT / "tests/programs/wheel/throw.cpp", mpi=mpi)])
    recording = Lab(work, pinwatch, binary).run({0: Job(mpi.launch(throws, ranks=1))})[0]
    assert recording.job.expect(0).stdout == "caught\n"
    assert recording.report()["processes"][0]["mpi"] == mpi.title
