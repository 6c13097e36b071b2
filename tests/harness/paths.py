"""Where things are in the repository."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SCRIPTS = ROOT / "scripts"
PARTICLES = ROOT / "examples/particles"
HARNESS = ROOT / "tests/harness"
STANDIN = ROOT / "tests/standin"
STORED_TRACES = ROOT / "tests/traces"
CORPUS = ROOT / "tests/corpus"
SNAPSHOTS = ROOT / "tests/snapshots"
GATE_SAMPLES = ROOT / "tests/gate/samples"
CUDA_PROGRAMS = ROOT / "tests/programs/cuda"
MPI_PROGRAMS = ROOT / "tests/programs/mpi"
PYTHON_PROGRAMS = ROOT / "tests/programs/python"
