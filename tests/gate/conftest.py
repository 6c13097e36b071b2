"""The repositories that the gate's tests share."""

import pytest

from harness.gate import Checkouts


@pytest.fixture(scope="session")
def checkouts(pinwatch, standin, openmpi, tmp_path_factory):
    return Checkouts(pinwatch, standin, openmpi, lambda: tmp_path_factory.mktemp("checkout"))


@pytest.fixture(scope="session")
def checkout(checkouts):
    """Has one cause, and a peak of 8 MiB."""
    return checkouts.record()


@pytest.fixture(scope="session")
def two_causes(checkouts):
    return checkouts.record("-DANOTHER")


@pytest.fixture
def config(tmp_path):
    """Gives the option that reads a text as the configuration."""

    def write(text):
        path = tmp_path / "gate.toml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return f"--config={path}"

    return write


@pytest.fixture(scope="session")
def baseline(checkout, tmp_path_factory):
    """Accepts the one cause as likely."""
    path = tmp_path_factory.mktemp("baseline") / "baseline.json"
    checkout.analyze("--as", "openmpi-4.0.1", "--write-baseline", path).expect(0)
    return path
