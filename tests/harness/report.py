"""Views of pinwatch's JSON output. They are plain dictionaries with a few conveniences."""

from __future__ import annotations

import json
from pathlib import PurePath

from harness.process import Result
from harness.source import Line


def line_of(frame: dict | None) -> Line | None:
    if not frame or not frame.get("file"):
        return None
    return Line(PurePath(frame["file"]).name, frame["line"])


class Event(dict):
    """A step of a finding, or a line of `pinwatch dump`."""

    @property
    def address(self) -> int:
        return int(self["address"], 16)

    @property
    def line(self) -> Line | None:
        """The user's own line; only a finding's steps have one."""
        return line_of(self["site"])

    @property
    def stack_lines(self) -> list[Line | None]:
        return [line_of(frame) for frame in self["stack"]]


class Finding(dict):
    @property
    def roles(self) -> list[str]:
        return [event["role"] for event in self["events"]]

    @property
    def addresses(self) -> list[int]:
        return [int(address, 16) for address in self["addresses"]]

    @property
    def settings(self) -> dict[str, str]:
        return dict(setting.split("=", 1) for setting in self["settings"])

    def event(self, role: str) -> Event:
        assert self.roles.count(role) == 1, f"expected one {role} among {self.roles}"
        return Event(self["events"][self.roles.index(role)])


class Report(dict):
    def __init__(self, result: Result):
        super().__init__(json.loads(result.stdout))
        self.status = result.status
        self.findings = [Finding(finding) for finding in self["findings"]]

    @property
    def verdicts(self) -> set[tuple[str, str]]:
        """The rule and level of every finding."""
        return {(finding["rule"], finding["level"]) for finding in self.findings}

    @property
    def alarms(self) -> list[Finding]:
        return [finding for finding in self.findings if finding["level"] != "latent"]

    def blind_spots(self, words: str) -> list[str]:
        """Those of any process that hold these words."""
        return [it for process in self["processes"] for it in process["blind_spots"] if words in it]

    def assert_silent(self) -> None:
        """No finding at any level, from a trace that is complete."""
        __tracebackhide__ = True
        assert self.findings == []
        assert (self["complete"], self["incomplete"], self.status) == (True, [], 0)
