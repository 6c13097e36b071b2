"""Completions in real shells, and the man page in man."""

import re

import pytest

from harness import gate
from harness.process import Command, run

BASH = """
source <(pinwatch completions bash)
read -ra COMP_WORDS <<<"$1"
COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
[[ $(complete -p pinwatch) =~ -F\\ ([^ ]+) ]]
"${BASH_REMATCH[1]}" pinwatch "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
echo "${COMP_WORDS[*]::COMP_CWORD} ${COMPREPLY[*]}"
"""

# zsh completes only at a terminal. After the tab, the line is put behind an `echo`.
ZSH = """
zmodload zsh/zpty
zpty shell zsh -f
zpty -w shell 'bindkey -e; autoload compinit; compinit -u -D; source <(pinwatch completions zsh)'
zpty -w shell 'echo RE""ADY'
zpty -r shell screen '*READY*'
zpty -w shell "$1"$'\\t\\C-e > line; echo DO""NE\\C-aecho '
zpty -r shell screen '*DONE*'
zpty -d shell
cat line
"""


@pytest.mark.parametrize(("shell", "script"), [("bash", BASH), ("zsh", ZSH)], ids=["bash", "zsh"])
@pytest.mark.parametrize(
    ("typed", "rest"),
    [
        ("pinwatch ana", "lyze"),
        ("pinwatch run --write-b", "aseline"),
        ("pinwatch merge --format sa", "rif"),
    ],
)
def test_a_shell_completes(pinwatch, tmp_path, shell, script, typed, rest):
    command = Command([shell, "-c", script, shell, typed], gate.installed(pinwatch))
    assert run(command, cwd=tmp_path).expect(0).stdout == f"{typed}{rest}\n"


def test_man_shows_every_command_option_and_status(pinwatch, tmp_path):
    (tmp_path / "man1").mkdir()
    (tmp_path / "man1/pinwatch.1").write_text(pinwatch("man").expect(0).stdout)
    env = {"MANPATH": str(tmp_path), "MANWIDTH": "100", "LC_ALL": "C.UTF-8"}
    page = run(Command(["man", "--warnings", "pinwatch"], env)).expect(0)
    assert page.stderr == ""
    sections = dict(re.findall(r"^(\S.*)\n((?:(?: .*)?\n)*)", page.stdout, re.M))
    commands = re.findall(r"^  ([a-z]+)  ", pinwatch("--help").stdout, re.M)
    assert {"run", "analyze", "help"} <= set(commands)
    for command in set(commands) - {"help"}:
        for option in re.findall(r"--[a-z-]+", pinwatch(command, "--help").stdout):
            assert option in sections[f"PINWATCH {command.upper()}"]
    assert re.search(r"3 +no findings, but the trace is incomplete", sections["EXIT STATUS"])
    assert "stale-registration" in sections["RULES"]
