"""The stand-in driver and the real one do the same things with memory and queued work."""

from harness.paths import STANDIN
from harness.process import run


def test_the_driver_behaves_as_measured(cuda):
    program = cuda.program(*sorted(STANDIN.glob("conformance/*.c")), flags=["-lcuda"])
    expected = (STANDIN / "conformance/expected.txt").read_text()
    assert run(program).expect(0).stdout.splitlines() == expected.splitlines()
