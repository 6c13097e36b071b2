"""Each MPI library is recognised, and has no call with a buffer that the hooks forget."""

import re
from pathlib import Path

import pytest

from harness import particles
from harness.hosts import HOSTS, assert_finds_only_the_hazard
from harness.mpi import EVERY_MPI, mpi_named
from harness.process import Command, output_of, run

# Their untyped pointers are not message buffers.
NO_BUFFER = re.compile(
    r"MPI_T_.*|.*_attr|MPI_Attr_.*|.*_create_keyval|MPI_Keyval_create|MPIX?_Grequest_.*"
    r"|MPI_(Get_a|A)ddress|MPI_Register_datarep.*|MPI_Win_shared_query.*|MPI_Abi_.*"
    r"|MPIX_(.*_x|Async_.*|Info_set_hex)"
)
HEADERS = "#include <mpi.h>\n#ifdef OPEN_MPI\n#include <mpi-ext.h>\n#endif\nint main(void) {}\n"


def exports(library):
    lines = output_of("nm", "--dynamic", "--defined-only", library).splitlines()
    return {line.split()[-1].partition("@")[0] for line in lines}


@pytest.mark.parametrize("library", EVERY_MPI)
def test_every_call_that_takes_a_buffer_is_hooked(pinwatch, library, tmp_path):
    mpi = mpi_named(library)
    (tmp_path / "empty.c").write_text(HEADERS)
    options = ("-aux-info", "prototypes", "-Wl,--no-as-needed", "empty.c", *mpi.link_flags)
    run(mpi.compiler("c").with_arguments(*options), cwd=tmp_path).expect(0)
    linked = re.findall(r"=> (\S+/libmpi\S+)", output_of("ldd", tmp_path / "a.out"))
    defined = set().union(*(exports(Path(path)) for path in linked))
    prototypes = (tmp_path / "prototypes").read_text()
    with_pointer = set(re.findall(r" (MPIX?_\w+) \(.*void \*", prototypes))

    calls = {name for name in with_pointer if not NO_BUFFER.fullmatch(name)}
    both_names = (calls | {f"P{name}" for name in calls}) & defined
    assert {"MPI_Send", "PMPI_Send", "MPI_File_read"} <= both_names
    assert both_names - exports(pinwatch.library()) == set()


@pytest.mark.parametrize("library", EVERY_MPI)
def test_the_particle_story(pinwatch, standin, library):
    mpi = mpi_named(library)
    recording = pinwatch.record(mpi.launch(particles.program(standin, mpi)))
    assert particles.RIGHT_DATA in recording.job.stdout
    report = recording.report()
    assert [process["mpi"] for process in report["processes"]] == [mpi.title] * 2
    assert (report.verdicts, report["complete"]) == ({("stale-registration", "latent")}, True)
    particles.assert_tells_the_story(report, "first-use")


@pytest.mark.full
def test_an_experimental_call_is_a_blind_spot(pinwatch, builder):
    mpi = mpi_named("mpich5")
    program = builder.program(HOSTS / "extension.c", mpi=mpi)
    report = assert_finds_only_the_hazard(pinwatch.record(mpi.launch(Command([program]), ranks=1)))
    assert "MPIX_Stream_send were not recorded" in " ".join(report["processes"][0]["blind_spots"])
