# shellcheck shell=bash
# The common start of setup, test and demo: stop loudly on any error, work from the
# repository's root, and find the tools that setup installs.
set -Eeuo pipefail
trap 'echo "${0##*/}: line $LINENO failed with status $?: $BASH_COMMAND" >&2' ERR

cd "$(dirname "$(realpath "${BASH_SOURCE[0]}")")/../.." || exit
PATH=$PATH:${CARGO_HOME:-$HOME/.cargo}/bin
export CARGO_TARGET_DIR=$PWD/target

die() {
    echo "${0##*/}: $*" >&2
    exit 1
}

heading() { printf '\n== %s\n' "$*"; }

venv_python() { target/venv/bin/python "$@"; }
