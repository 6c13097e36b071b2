"""How large the pictures of large runs are, and how fast the page draws them."""

from __future__ import annotations

from collections.abc import Iterator

from analyzer import cost_of
from harness import generated
from harness.browser import Picture, chromium
from harness.process import Command
from rig import REPEATS, Rig, Row

# Until the frame after the one that drew the change.
_TIME_KEY = """async (key) => {
    const [start, picture] = [performance.now(), document.getElementById("picture")];
    const event = new KeyboardEvent("keydown", {key, bubbles: true});
    document.getElementById("plot").dispatchEvent(event);
    do await new Promise(requestAnimationFrame); while (picture.ariaBusy === "true");
    await new Promise(requestAnimationFrame);
    return performance.now() - start;
}"""


def pictures(rig: Rig) -> Iterator[Row]:
    for ranks, regions in ((1024, 100), (1, 100_000), (1024, 500)):
        with rig.scratch() as directory, chromium() as browser:
            trace = generated.job(directory / "trace", ranks=ranks, regions=regions)
            analyze, figures = Command([rig.binary, "analyze", trace]), []
            for form in ("text", "html", "perfetto"):
                path = directory / f"report.{form}"
                cost = cost_of(analyze.with_arguments("--format", form, "--output", path), 1)
                size = path.stat().st_size / 1e6
                figures.append(f"{form}: {size:.1f} MB, in {cost.peak_mebibytes} MiB of memory")

            page = Picture(browser, directory / "report.html").page
            load = page.evaluate("performance.now()")
            page.evaluate(_TIME_KEY, "0")
            redraw, rank = (
                min(page.evaluate(_TIME_KEY, it) for _ in range(REPEATS)) for it in "-]"
            )
            figures.append(f"opens in {load:.0f} ms, redraws all memory in {redraw:.0f} ms")
            figures.append(f"goes to the next rank in {rank:.0f} ms")
            yield Row(f"Pictures of {ranks:,} x {regions:,} regions", "; ".join(figures))
