"""A browser, and the traces that several tests draw."""

import pytest

from harness import stored
from harness.browser import Picture, chromium
from harness.trace_viewer import TraceViewer


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def viewer(browser):
    return TraceViewer(browser)


@pytest.fixture
def show(browser):
    """Opens a page. At the end, it must have asked for nothing and raised no error."""
    opened = []

    def show(path, **context):
        opened.append((path, Picture(browser, path, **context)))
        return opened[-1][1]

    yield show
    for path, picture in opened:
        picture.page.close()
        assert (picture.errors, picture.requests) == ([], [path.as_uri()])


@pytest.fixture
def draw(show, tmp_path):
    def draw(trace, *options, **context):
        path = tmp_path / "report.html"
        trace.analyze("--format", "html", "--output", path, *options).expect(0, 1, 3)
        return show(path, **context)

    return draw


@pytest.fixture(scope="session")
def registered(pinwatch, tmp_path_factory):
    """A stale registration with a real GPU's driver."""
    return stored.unpack("registered", pinwatch, tmp_path_factory.mktemp("registered"))
