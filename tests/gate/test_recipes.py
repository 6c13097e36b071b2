"""The recipes of docs/ci.md, taken from the page. launch/test_slurm.py runs the one for Slurm."""

import shutil

import pytest
import yaml  # type: ignore[import-untyped]

from harness import extras, gate, schemas
from harness.gate import outcomes, recipe
from harness.paths import PARTICLES, STANDIN
from harness.process import Command, output_of, run

PROJECT = """
cmake_minimum_required(VERSION 3.20)
project(particles C)
find_package(MPI REQUIRED)
add_executable(particles particles.c halo.c)
target_include_directories(particles PRIVATE {include})
target_link_libraries(particles MPI::MPI_C {standin}/libcudart_static.a dl pthread)
enable_testing()
add_test(NAME plain COMMAND ${{MPIEXEC_EXECUTABLE}} -n 2 $<TARGET_FILE:particles>)
"""


@pytest.fixture(scope="module")
def shell(pinwatch, standin):
    env = {**gate.installed(pinwatch), "LD_LIBRARY_PATH": str(standin.directory)}
    return lambda script, cwd: run(Command(["bash", "-c", script], env), cwd=cwd)


@pytest.fixture(scope="module")
def project(standin, shell, tmp_path_factory):
    """The particle example as a CMake project, built as the two services' recipes build it."""
    root = shutil.copytree(PARTICLES, tmp_path_factory.mktemp("recipes") / "project")
    output_of("git", "init", "--quiet", root)
    lists = PROJECT.format(include=STANDIN / "include", standin=standin.directory)
    (root / "CMakeLists.txt").write_text(lists + recipe("CTest"))
    shell(yaml.safe_load(recipe("GitLab"))["pinwatch"]["script"][1], root).expect(0)
    return root


def test_a_new_user_gets_from_a_failing_gate_to_its_cure(pinwatch, tmp_path):
    shutil.copytree(PARTICLES, tmp_path / "examples/particles")
    shutil.copytree(STANDIN, tmp_path / "tests/standin")
    script = f"exec 2>&1\n{recipe('A failing gate and its cure')}"
    result = run(Command(["sh", "-c", script], gate.installed(pinwatch)), cwd=tmp_path).expect(0)
    faulty, cured = result.stdout.split("status 1\n")
    assert "check(cudaFreeHost(halo->outgoing));" in faulty
    assert "allocate the buffer once" in faulty
    verdict, hint, status = cured.splitlines()[-3:]
    assert (verdict, status) == ("pinwatch: no findings, judged as Open MPI 4.0.1", "status 0")
    assert hint.startswith("hint: --watch-access")


def test_ctest(project, shell):
    def outcome(status):
        result = shell("ctest --test-dir build --output-on-failure -R pinwatch", project)
        cases = gate.junit_cases((project / "build/particles-pinwatch.xml").read_text())
        return "likely[stale-registration]" in result.expect(status).stdout, outcomes(cases)

    assert outcome(8) == (True, ["Passed", "Failure", "Failure"])
    (project / "pinwatch.toml").write_text('[[suppress]]\nfile = "halo.c"\nreason = "known"')
    assert outcome(0) == (False, ["Passed", "Skipped", "Skipped"])
    (project / "pinwatch.toml").unlink()


def test_github_actions(project, shell):
    if not shutil.which("jq"):
        extras.install("jq")
    workflow = yaml.safe_load(recipe("GitHub Actions"))
    workflow["on"] = workflow.pop(True)  # YAML 1.1 takes the word for a truth value
    schemas.validate(workflow, schemas.of_service("github-workflows"))
    *_, build, check, drop_suppressed, upload = workflow["jobs"]["gate"]["steps"]
    assert build["run"] in recipe("GitLab")

    def uploaded(status):
        shell(f"{check['run']} -R plain", project).expect(status)
        shell(drop_suppressed["run"], project).expect(0)
        results = gate.sarif_run((project / upload["with"]["sarif_file"]).read_text())["results"]
        return [gate.place_of(it["locations"][0])[0] for it in results]

    assert uploaded(1) == ["halo.c", "halo.c"]
    (project / "pinwatch.toml").write_text('[[suppress]]\nfile = "halo.c"\nreason = "known"')
    assert uploaded(0) == []
    (project / "pinwatch.toml").unlink()


def test_gitlab(project, shell):
    pipeline = yaml.safe_load(recipe("GitLab"))
    schemas.validate(pipeline, schemas.of_service("gitlab-ci"))
    job = pipeline["pinwatch"]
    shell(f"{job['script'][-1]} -R plain", project).expect(1)
    cases = gate.junit_cases((project / job["artifacts"]["reports"]["junit"]).read_text())
    assert outcomes(cases) == ["Passed", "Failure", "Failure"]
