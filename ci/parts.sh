# shellcheck shell=bash disable=SC2034,SC2317 # The scripts that source this use the lists, and parts are called by name.
# The parts that ci/test, .ci/run and ci/full are made of. A part is a function below, or else the script ci/PART.
. ci/common.sh

quick_parts=(tests)
ci_parts=(style audit features api tests benches loom placement mpi accelerate python faults check conformance soft-roce numa-rails launchers)
full_parts=("${ci_parts[@]}" soak seeds slow torch instructions aarch64 every-provider every-host endpoint)

part_tests() {
    local settings=()
    # With its plugins hwloc reads XML through libxml2, which is what trips floating-point traps.
    install_packages wamerican-insane wbritish-insane libhwloc-plugins
    if [[ ${SELVEDGE_REQUIRE_ALL-} == 1 ]]; then
        need_providers
        settings=("FI_PROVIDER_PATH=$PSM3_PLUGIN_DIR" "SELVEDGE_TEST_WAYS=node,tcp,sockets,two-nodes")
    fi
    cargo test --workspace --no-run
    # Many tests mostly wait for a rank to be given up on, so more run at once than there are cores.
    export RUST_TEST_THREADS=${RUST_TEST_THREADS:-$(($(nproc) + 4))}
    on_loopback env "${settings[@]}" cargo test --workspace --no-fail-fast
}

part_style() {
    install_packages shellcheck
    cargo fmt --version >/dev/null 2>&1 || rustup component add rustfmt
    cargo clippy --version >/dev/null 2>&1 || rustup component add clippy
    cargo fmt --all --check
    cargo clippy --workspace --all-targets -- -D warnings
    grep -rlZI --exclude-dir={target,.git} --exclude='*.md' -E '^(#!/bin/(ba)?sh|# shellcheck shell=)' . |
        xargs -0 shellcheck -x
}

# The tests turn on features that users' builds lack.
part_features() {
    cargo clippy -p selvedge -p selvedge-mpi -p selvedge-accelerate -- -D warnings
    cargo clippy -p selvedge --no-default-features -- -D warnings
}

# Each benchmark runs once, and checks its data.
part_benches() {
    cargo test --workspace --bench '*' --no-run
    on_loopback cargo test --workspace --bench '*'
}

part_loom() {
    RUSTFLAGS='--cfg loom' CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-target}/loom cargo test -p selvedge-fabric --lib loom |
        awk '{ print } / [1-9][0-9]* passed/ { ran = 1 } END { exit !ran }'
}

part_placement() {
    cargo test --workspace --test placement -- --ignored
}

part_conformance() {
    ci/conformance --quick
}

# The advisories come from RustSec's repository, so they are left out where that cannot be reached.
part_audit() {
    from_conda cargo-deny cargo-deny
    PATH=$PATH:$cache/cargo-deny/bin
    cargo deny --locked check bans licenses sources
    if timeout 60 cargo deny fetch db; then
        cargo deny --locked check --disable-fetch advisories
    else
        echo "skipped: the advisories, which could not be fetched"
    fi
}

part_torch() {
    ci/python --torch
}

part_instructions() {
    benches/instructions/run
}

part_seeds() {
    SELVEDGE_TEST_SEEDS=${SELVEDGE_TEST_SEEDS:-1000} SELVEDGE_TEST_PROGRAMS=${SELVEDGE_TEST_PROGRAMS:-100000} \
        cargo test --workspace --test sim
    SELVEDGE_TEST_FILES=1000000 cargo test --workspace --test tuning damaged
}

# The tests marked `#[ignore = "slow: ..."]`.
part_slow() {
    local slow
    mapfile -t slow < <(grep -rhA3 --include='*.rs' --exclude-dir=target '#\[ignore = "slow' . |
        sed -n 's/^ *fn \([a-z0-9_]*\)(.*/\1/p')
    need_providers
    cargo test --workspace --no-run
    on_loopback env "LIBFABRIC_2=$LIBFABRIC_2" cargo test --workspace --tests --no-fail-fast -- --ignored "${slow[@]}"
}

part_every-provider() {
    ci/conformance
}

part_every-host() {
    ci/accelerate ompi5 mpich5 impi applications
}

part_endpoint() {
    fabric/tests/endpoint/run-everywhere
}

part_soak() {
    ci/faults soak
}

need_providers() {
    local providers
    install_packages "${test_packages[@]}"
    providers=$(ci/providers)
    eval "$providers"
}

# Prints why this machine cannot run a part, if it cannot.
lack() {
    case $1 in
        soft-roce | numa-rails | endpoint) can_boot_rdma_vm || echo "its virtual machine needs Debian 12 on amd64" ;;
        placement) [[ ${SELVEDGE_TEST_TOPOLOGIES-} ]] || echo "SELVEDGE_TEST_TOPOLOGIES names no folder of hwloc XML files" ;;
    esac
}

# run_part PART SUMMARY: runs it, and adds its line to that file.
run_part() {
    local started=$SECONDS verdict=ok why status
    echo "== $1"
    why=$(lack "$1")
    # The project holds no recorded machines, so it cannot require them.
    if [[ $why && (${SELVEDGE_REQUIRE_ALL-} != 1 || $1 == placement) ]]; then
        verdict="skipped: $why"
    elif [[ $why ]]; then
        verdict="FAILED: $why"
    else
        # Not as a condition, inside which bash would pass over a failed command.
        set +e
        (set -e; if [[ $(type -t "part_$1") == function ]]; then "part_$1"; else "ci/$1"; fi)
        status=$?
        set -e
        ((status == 0)) || verdict=FAILED
    fi
    printf '%-14s %5d s  %s\n' "$1" $((SECONDS - started)) "$verdict" >>"$2"
}

# run_parts PART...: runs each, even after one has failed, and exits with a summary.
run_parts() {
    local part summary verdicts
    for part; do
        [[ " ${full_parts[*]} " == *" $part "* ]] || { echo "usage: $0 [PART...], of: ${full_parts[*]}" >&2; exit 2; }
    done
    need_cargo
    install_packages "${build_packages[@]}" iproute2 hostname
    # The tests run with no network.
    cargo fetch --locked

    summary=$(mktemp)
    for part; do
        # The soak mostly sleeps, so the next parts run beside it.
        if [[ $part == soak ]]; then run_part soak "$summary" & else run_part "$part" "$summary"; fi
    done
    wait
    verdicts=$(<"$summary")
    rm "$summary"
    printf '\n%s\n%-14s %5d s\n' "$verdicts" "in all" "$SECONDS"
    [[ $verdicts != *FAILED* && $(wc -l <<<"$verdicts") == "$#" ]]
    exit
}
