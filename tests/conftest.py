"""The fixtures that every test can use."""

import os
import shutil
import tempfile
from functools import cache
from pathlib import Path

import pytest

from harness import particles, selection, stored
from harness.build import Builder
from harness.cuda import RealDriver, StandIn
from harness.mpi import FAMILIES, system_mpi
from harness.paths import ROOT
from harness.pinwatch import Pinwatch


def pytest_addoption(parser, pluginmanager):
    pluginmanager.register(selection)
    parser.addoption(
        "--store-traces", type=Path, metavar="DIR", help="keep the GPU tests' traces in DIR"
    )
    parser.addoption(
        "--renew-snapshots", action="store_true", help="write tests/snapshots from the reports"
    )


def pytest_configure():
    # The lab's unprivileged user must reach the work directory. Its /tmp hides pytest's private
    # parent directories, where any other TMPDIR would bar the way.
    tempfile.tempdir = "/tmp"
    os.umask(0o022)


@pytest.fixture(scope="session")
def work(tmp_path_factory):
    """Holds all that is built or recorded. It is the one directory that the lab can write to."""
    directory = tmp_path_factory.mktemp("work")
    directory.chmod(0o755)
    return directory


@pytest.fixture(scope="session")
def pinwatch(work):
    built = Path(os.environ.get("PINWATCH_BIN", ROOT / "target/release/pinwatch"))
    if not built.is_file():
        pytest.fail(f"{built} is missing: run `cargo build --release`, or set PINWATCH_BIN")
    # A copy is visible in the lab, and a rebuild cannot change it in the middle of a session.
    binary = work / "pinwatch"
    shutil.copyfile(built, binary)
    binary.chmod(0o755)
    return Pinwatch(binary, work)


@pytest.fixture(scope="session")
def builder(work):
    return Builder(work)


@pytest.fixture(scope="session", params=FAMILIES)
def mpi(request):
    return system_mpi(request.param)


@pytest.fixture(scope="session")
def openmpi():
    return system_mpi("openmpi")


@pytest.fixture(scope="session")
def mpich():
    return system_mpi("mpich")


@pytest.fixture(scope="session")
def standin(builder):
    return StandIn(builder)


@pytest.fixture(scope="session")
def real_driver(builder):
    """Tests that ask for this themselves need the `gpu` mark."""
    return RealDriver(builder)


@pytest.fixture(
    scope="session", params=["standin", pytest.param("real_driver", marks=pytest.mark.gpu)]
)
def cuda(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def resize(standin, openmpi):
    """The particle example's job: two ranks, two latent findings, and source lines."""
    return openmpi.launch(particles.program(standin, openmpi))


@pytest.fixture(scope="session")
def resized(pinwatch, resize):
    return pinwatch.record(resize)


@pytest.fixture(scope="session")
def unpacked(pinwatch, tmp_path_factory):
    """A function that gives the job of an entry of the corpus, which it unpacks only once."""
    return cache(lambda entry: entry.unpack(pinwatch, tmp_path_factory.mktemp("corpus")))


@pytest.fixture(scope="session")
def store_trace(pytestconfig):
    """A function that keeps a trace under a name, if --store-traces was given."""
    directory = pytestconfig.getoption("--store-traces")

    def store(trace, name):
        if directory:
            stored.store(trace, name, directory)

    return store
