"""`pinwatch explain`."""

import re

import pytest


def test_leave_pinned_covers_each_value_and_who_ignores_it(pinwatch):
    text = pinwatch("explain", "leave-pinned").expect(0).stdout
    assert {"-1", "0", "1"} <= set(re.findall(r"(?<![\w.])-?\d\b(?!\.\d)", text))
    for word in ("mpi_leave_pinned", "UCX", "libfabric", "ignore"):
        assert word in text


@pytest.mark.parametrize(
    ("rule", "cure"),
    [("stale-registration", "mpi_leave_pinned"), ("stale-cuda-registration", "cudaHostUnregister")],
)
def test_a_rule_is_explained_with_its_cure(pinwatch, rule, cure):
    assert cure in pinwatch("explain", rule).expect(0).stdout


def test_an_unknown_topic_lists_the_known_ones(pinwatch):
    error = pinwatch("explain", "everything").expect(2).stderr
    assert "stale-registration" in error
    assert "leave-pinned" in error


@pytest.mark.parametrize("topic", ["levels", "confirmed", "likely", "Latent"])
def test_the_levels_are_explained_under_each_name(pinwatch, topic):
    text = pinwatch("explain", topic).expect(0).stdout
    assert re.findall(r"^## (.*)", text, re.MULTILINE)[:3] == ["confirmed", "likely", "latent"]
    assert "--fail-on" in text


def test_each_listed_topic_has_a_page(pinwatch):
    topics = [line.split()[0] for line in pinwatch("explain").expect(0).stdout.splitlines()]
    assert {"levels", "leave-pinned", "stale-registration"} <= set(topics)
    for topic in topics:
        assert pinwatch("explain", topic).expect(0).stdout.startswith(f"# {topic}\n")
