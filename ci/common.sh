# shellcheck shell=bash disable=SC2034 # The scripts that source this use the lists.
# What the scripts in this folder share: installing packages, and running a command away from the machine's network.

build_packages=(gcc libc6-dev pkg-config libhwloc-dev libudev-dev libfabric1)
test_packages=(iproute2 hostname ibverbs-providers python3-pip wamerican-insane wbritish-insane mpich libmpich-dev)

# Debian gives root's tools to users too, but leaves them off their PATH.
PATH=$PATH:/usr/sbin:/sbin

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# install_packages NAME...: installs those that are missing, and says which.
install_packages() {
    local package missing=()
    if ! command -v dpkg-query >/dev/null; then
        echo "$0: this is not Debian or Ubuntu, so see to it that the equivalents of these are installed: $*" >&2
        return
    fi
    for package; do
        dpkg-query -Wf '${db:Status-Status}\n' "$package" 2>/dev/null | grep -x installed >/dev/null ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    echo "$0: installing ${missing[*]}" >&2
    if ((EUID != 0)) && ! command -v sudo >/dev/null; then
        echo "$0: there is no sudo; as root, run: apt-get install ${missing[*]}" >&2
        exit 1
    fi
    # One unreachable source fails the update, though the others may have all that is needed.
    as_root apt-get update -qq >&2 || true
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}" >/dev/null
}

cache=$(realpath -m "${SELVEDGE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/selvedge}")

# from_conda NAME PACKAGE...: installs packages of conda-forge in $cache/NAME, once. An interrupted install is redone.
from_conda() (
    mkdir -p "$cache"
    exec 9>"$cache/$1.lock"
    flock 9
    [[ ! -e $cache/$1.done ]] || return 0
    command -v micromamba >/dev/null || { echo "$0: micromamba is missing; see https://mamba.readthedocs.io" >&2; exit 1; }
    echo "$0: installing ${*:2} in $cache/$1" >&2
    rm -rf "${cache:?}/$1"
    micromamba create --quiet --yes --root-prefix "$cache/mamba" --prefix "$cache/$1" --override-channels \
        -c conda-forge "${@:2}" >&2 && touch "$cache/$1.done"
)

need_cargo() {
    PATH=$PATH:${CARGO_HOME:-$HOME/.cargo}/bin
    command -v cargo >/dev/null || { echo "$0: cargo is missing; install Rust from https://rustup.rs" >&2; exit 1; }
}

# on_loopback COMMAND...: runs it as this user, in a network namespace that has only loopback. Build first.
on_loopback() {
    # libfabric 1.17 searches the kernel's symbols for GPU support in every rank, for up to a third of a test's time.
    local apart=(--net --mount sh -c 'mount --bind /dev/null /proc/kallsyms; ip link set lo up && exec "$@"' -)
    local unprivileged=(unshare --map-current-user --keep-caps "${apart[@]}" setpriv --inh-caps -all --ambient-caps -all)
    if ((EUID == 0)) && unshare "${apart[@]}" true 2>/dev/null; then
        unshare "${apart[@]}" "$@"
    elif "${unprivileged[@]}" true 2>/dev/null; then
        "${unprivileged[@]}" "$@"
    elif sudo -n unshare "${apart[@]}" true 2>/dev/null; then
        sudo --preserve-env unshare "${apart[@]}" setpriv --reuid "$EUID" --regid "$(id -g)" --init-groups \
            env "PATH=$PATH" "HOME=$HOME" "$@"
    else
        echo "$0: this user may make no network namespace, so ranks will listen on the machine's own interfaces" >&2
        "$@"
    fi
}

# test_binary NAME: builds an integration test and prints its path. With --workspace, all scripts share one build.
test_binary() {
    cargo test --quiet --workspace --test "$1" --no-run --message-format json-render-diagnostics |
        sed -n '/"kind":\["test"\]/s/.*"executable":"\([^"]*\)".*/\1/p'
}

can_boot_rdma_vm() {
    grep -qsx VERSION_CODENAME=bookworm /etc/os-release && [[ $(uname -m) == x86_64 ]]
}
