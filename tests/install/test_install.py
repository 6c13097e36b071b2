"""The README's `cargo install` gives one binary that carries its library."""

import shutil

import pytest

from harness import particles
from harness.paths import ROOT
from harness.pinwatch import Pinwatch
from harness.process import output_of

pytestmark = pytest.mark.full


def test_the_installed_binary_works_without_its_build_tree(standin, openmpi, tmp_path):
    build = tmp_path / "build"
    options = ("--locked", "--path", ROOT / "analyzer", "--root", tmp_path, "--target-dir", build)
    output_of("cargo", "install", *options, timeout=1800)
    shutil.rmtree(build)

    installed = Pinwatch(tmp_path / "bin/pinwatch", tmp_path)
    assert "(GLIBC_2.2.5) munmap" in " ".join(
        output_of("objdump", "-T", "-j", ".text", installed.library()).split()
    )
    recording = installed.record(openmpi.launch(particles.program(standin, openmpi)))
    assert recording.report().verdicts == {("stale-registration", "latent")}
