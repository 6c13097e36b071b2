"""Reads a JSON trace with the engine of the Performance panel in Chromium's developer tools."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from playwright.sync_api import Browser

_ENGINE = "devtools://devtools/bundled/models/trace/trace.js"
_IMPORT = """async ([engine, text]) => {
    const model = (await import(engine)).TraceModel.Model.createWithAllHandlers();
    await model.parse(JSON.parse(text).traceEvents);
    const {Meta, Renderer} = model.parsedTrace().data;
    const slices = (thread) => thread.entries.map((it) => ({
        track: thread.name, name: it.name, start: it.ts, end: it.ts + (it.dur ?? 0), args: it.args,
        depth: Renderer.entryToNode.get(it).depth,
    }));
    return Object.fromEntries([...Renderer.processes].map(([pid, {threads}]) =>
        [Meta.processNames.get(pid).args.name, [...threads.values()].flatMap(slices)]));
}"""


class TraceViewer:
    def __init__(self, browser: Browser):
        self._page = browser.new_page()
        self._page.goto(_ENGINE)

    def read(self, text: str) -> dict[str, list[dict[str, Any]]]:
        """The slices of each process, by its name. This reader ignores counters."""
        return self._page.evaluate(_IMPORT, [_ENGINE, text])
