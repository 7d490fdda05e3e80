#!/usr/bin/env bash
# Builds target/pgo/freshq with profile-guided optimisation: it builds a freshq that counts what it runs, puts that
# under load, and builds again with the counts.
# No profile is kept in the repository, since one fits only the compiler and the source that it was made with.
set -euo pipefail
cd "$(dirname "$0")/.."

# This is where rustup puts its LLVM tools.
PATH=$(rustc --print target-libdir)/../bin:$PATH
llvm=$(rustc -vV | sed -n 's/^LLVM version: \([0-9]*\).*/\1/p')
if [[ $(llvm-profdata --version 2>&1) != *"LLVM version $llvm."* ]]; then
    echo "This needs the llvm-profdata of LLVM $llvm on the path, or: rustup component add llvm-tools" >&2
    exit 1
fi
if [ -v CARGO_ENCODED_RUSTFLAGS ]; then
    echo "This sets CARGO_ENCODED_RUSTFLAGS itself. Unset it, and put your flags in RUSTFLAGS." >&2
    exit 1
fi

mkdir -p target/pgo
scratch=$(mktemp -d "$PWD/target/pgo/scratch.XXXXXX")
trap 'rm -rf "$scratch"' EXIT
host=$(rustc --print host-tuple)
built=$scratch/$host/release/freshq

# Cargo splits the encoded flags at the ASCII unit separator, 0x1f, so a path may have spaces.
# Naming the target keeps the flags away from build scripts and macros.
build_with() {
    local flags encoded
    read -ra flags <<<"${RUSTFLAGS:-}"
    flags+=("$1")
    encoded=$(IFS=$'\x1f' && echo "${flags[*]}")
    CARGO_ENCODED_RUSTFLAGS=$encoded cargo build --release --locked --target "$host" --target-dir "$scratch"
}

build_with -Cprofile-generate
LLVM_PROFILE_FILE=$scratch/%p.profraw scripts/pgo-train.sh "$built"
llvm-profdata merge --output "$scratch/merged.profdata" "$scratch"/*.profraw
build_with "-Cprofile-use=$scratch/merged.profdata"

mv "$built" target/pgo/freshq
echo "Built target/pgo/freshq"
