# shellcheck shell=bash
# shellcheck source=scripts/lib/packages.sh
source scripts/lib/packages.sh

cross_target=aarch64-unknown-linux-gnu

has_cross_library() { [[ -d $(rustc --print target-libdir --target "$cross_target") ]]; }

install_cross_library() {
    has_cross_library || rustup target add "$cross_target" ||
        die "Rust's standard library for $cross_target is missing"
}

install_cross_tools() {
    install_packages gcc-aarch64-linux-gnu libc6-dev-arm64-cross
    install_cross_library
}
