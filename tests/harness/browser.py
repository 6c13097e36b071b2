"""Opens a report in headless Chromium, and reads what is drawn."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from playwright.sync_api import Browser, Page

Point = tuple[float, float]

_COLOURS = ("first", "even", "odd", "registration", "stale", "paper")
# The names of the page's colours that follow each other along a row or column of a canvas.
_RUNS = """([id, names, x, y]) => {
    const canvas = document.getElementById(id), corner = canvas.getBoundingClientRect();
    const style = getComputedStyle(document.documentElement);
    const byCode = new Map(names.map((it) => [style.getPropertyValue("--" + it).trim(), it]));
    const strip = x === null ? [0, y - corner.top, canvas.width, 1]
                             : [x - corner.left, 0, 1, canvas.height];
    const {data} = canvas.getContext("2d").getImageData(...strip);
    const runs = [];
    for (let at = 0; at < data.length; at += 4) {
        const code = [...data.slice(at, at + 3)].map((it) => it.toString(16).padStart(2, "0"));
        const name = data[at + 3] === 255 && byCode.get("#" + code.join(""));
        const place = at / 4 + (x === null ? corner.left : corner.top);
        if (name && name === runs.at(-1)?.[0]) runs.at(-1)[2] = place;
        else if (name) runs.push([name, place, place]);
    }
    return runs;
}"""


@contextmanager
def chromium() -> Iterator[Browser]:
    # The machine with the GPU collects these tests too, and has no Playwright.
    from playwright.sync_api import sync_playwright

    path = shutil.which("chromium")
    assert path, "chromium is missing: run scripts/setup"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=path, args=["--disable-gpu", "--disable-quic"]
        )


class Picture:
    def __init__(self, browser: Browser, path: Path, **context: Any):
        self.page: Page = browser.new_page(viewport={"width": 1280, "height": 720}, **context)
        self.requests: list[str] = []
        self.errors: list[str] = []
        """Exceptions, and what the browser says when its policy blocks something."""
        self.page.on("request", lambda request: self.requests.append(request.url))
        self.page.on("pageerror", lambda error: self.errors.append(str(error)))
        self.page.on("console", lambda it: self.errors.extend([it.text] * (it.type == "error")))
        self.page.goto(path.as_uri())
        self.settle()

    def settle(self) -> None:
        self.page.locator("#picture[aria-busy=false]").wait_for()
        self.page.evaluate("new Promise(requestAnimationFrame)")

    def press(self, *keys: str) -> None:
        for key in keys:
            self.page.press("#plot", key)
            self.settle()

    def filter(self, ranks: str) -> None:
        self.page.fill("#filter", ranks)
        self.settle()

    def text(self, selector: str) -> str:
        return self.page.text_content(selector) or ""

    def texts(self, selector: str) -> list[str]:
        return self.page.locator(selector).all_text_contents()

    def centre(self, selector: str) -> Point:
        box = self.page.locator(selector).bounding_box()
        assert box, f"{selector} is not shown"
        return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2

    def markers(self) -> list[float]:
        """How far to the right each visible step's caption is."""
        count = self.page.locator(".marker:visible").count()
        return [self.centre(f".marker:visible >> nth={at}")[0] for at in range(count)]

    def row(self, y: float, canvas: str = "plot") -> list[tuple[str, float, float]]:
        """Each run of one colour, with its first and last pixel on the page."""
        return self._runs(canvas, None, y)

    def column(self, x: float, canvas: str = "plot") -> list[tuple[str, float, float]]:
        return self._runs(canvas, x, None)

    def hover(self, x: float, y: float) -> str:
        self.page.mouse.move(x, y)
        return self.text("#tooltip") if self.page.is_visible("#tooltip") else ""

    def _runs(self, canvas: str, x: float | None, y: float | None) -> list:
        return [tuple(run) for run in self.page.evaluate(_RUNS, [canvas, _COLOURS, x, y])]
