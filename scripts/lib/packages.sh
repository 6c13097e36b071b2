# shellcheck shell=bash

# install_packages PACKAGE...: install those that are missing, through sudo unless run as root.
install_packages() {
    local package missing=() as_root=()
    command -v dpkg-query >/dev/null || die "this script needs Debian 12"
    for package in "$@"; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null || true) == installed* ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0

    heading "Installing ${missing[*]}"
    if ((EUID != 0)); then
        command -v sudo >/dev/null || die "no sudo here; as root, run: apt-get install ${missing[*]}"
        as_root=(sudo)
    fi
    # A broken third-party source fails the update, yet Debian's own lists still arrive.
    "${as_root[@]}" apt-get update -q || echo "${0##*/}: some apt sources failed; trying anyway" >&2
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get -o DPkg::Lock::Timeout=1200 install -qy --no-install-recommends "${missing[@]}"
}
