"""A pytest plugin for which tests run: `--full`, and no silent skips in CI."""

from __future__ import annotations

import os

import pytest


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the slow tests")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--full"):
        config.hook.pytest_deselected(items=[item for item in items if _is_full(item)])
        items[:] = [item for item in items if not _is_full(item)]


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    outcome = yield
    if not item.get_closest_marker("gpu"):
        _fail_if_skipped_in_ci(outcome.get_result())


@pytest.hookimpl(hookwrapper=True)
def pytest_make_collect_report():
    outcome = yield
    _fail_if_skipped_in_ci(outcome.get_result())


def selected_values(request: pytest.FixtureRequest, parameter: str) -> list:
    """The values of a parameter among the tests of this module that will run.

    With it, a fixture that prepares every test's job at once leaves out the deselected ones.
    """
    values = [
        item.callspec.params[parameter]
        for item in request.session.items
        if item.path == request.path
        and hasattr(item, "callspec")
        and parameter in item.callspec.params
    ]
    return list(dict.fromkeys(values))


def _is_full(item: pytest.Item) -> bool:
    return item.get_closest_marker("full") is not None


def _fail_if_skipped_in_ci(report) -> None:
    if report.skipped and os.environ.get("CI") == "true":
        report.outcome = "failed"
        report.longrepr = f"only GPU tests may be skipped in CI: {report.longrepr}"
