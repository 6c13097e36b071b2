# shellcheck shell=bash
# Downloads from Debian's archive through private package lists, so that neither root nor
# current system lists are needed and third-party sources cannot get in the way.

# open_debian_archive DIR TYPES [ARCHITECTURE]: fetch the lists into DIR. TYPES is "deb" or
# "deb deb-src". For another ARCHITECTURE, nothing counts as installed, and backports are added.
open_debian_archive() {
    local dir=$1 types=$2 architecture=${3:-} type
    mkdir -p "$dir"/{sources,lists/partial,cache}
    if [[ -e /etc/apt/sources.list ]]; then
        for type in $types; do
            sed -n "/ bookworm.* main/s/^deb /$type /p" /etc/apt/sources.list
        done >"$dir/sources/debian.list"
    fi
    if [[ -e /etc/apt/sources.list.d/debian.sources ]]; then
        sed "s/^Types:.*/Types: $types/" /etc/apt/sources.list.d/debian.sources \
            >"$dir/sources/debian.sources"
    fi
    debian_archive_options=(
        -o Dir::Etc::SourceList=/dev/null -o "Dir::Etc::SourceParts=$dir/sources"
        -o "Dir::State::Lists=$dir/lists" -o "Dir::Cache=$dir/cache"
        -o Acquire::Retries=3 -o Acquire::Languages=none
    )
    if [[ $architecture ]]; then
        : >"$dir/status"
        sed -i -e '/^Suites:.* bookworm\( \|$\)/s/$/ bookworm-backports/' \
            -e '/^deb .* bookworm main/{p;s/ bookworm / bookworm-backports /}' "$dir"/sources/*
        debian_archive_options+=(-o "APT::Architecture=$architecture"
            -o "APT::Architectures=$architecture" -o "Dir::State::Status=$dir/status")
    fi
    # One dead source must not stop us. If it was needed, the download fails and says so.
    debian_archive apt-get update >"$dir/update.log" 2>&1 || true
}

# debian_archive apt-get|apt-cache ARGUMENTS...: run that tool on the private lists.
debian_archive() {
    "$1" "${debian_archive_options[@]}" "${@:2}"
}
