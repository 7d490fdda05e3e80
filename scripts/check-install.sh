#!/usr/bin/env bash
# Proves that `cargo install --git` and the packaged crates each give a freshq that serves.
# The first reads the last commit, not the working tree.
# With CARGO_TARGET_DIR set to an earlier build's folder, the dependencies are not compiled again.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
chmod 755 "$scratch"
broker=
trap '[ -z "$broker" ] || { kill "$broker"; wait "$broker"; }; rm -rf "$scratch"' EXIT
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$scratch/target}

serves() {
    "$1" serve --listen 127.0.0.1:0 --data-dir "$scratch/data" >"$scratch/log" 2>&1 &
    broker=$!
    until url=$(grep -om1 'http://127.0.0.1:[0-9]*' "$scratch/log"); do
        kill -0 "$broker" || { cat "$scratch/log"; exit 1; }
        sleep 0.1
    done
    echo '"hello"' | "$1" push "$2" --url "$url"
    [ "$("$1" tail "$2" --from-start --limit 1 --url "$url")" = '"hello"' ]
    curl -fsS -o /dev/null "$url/dashboard/assets/app.js"
    kill "$broker"
    wait "$broker"
    broker=
    echo "ok: $2"
}

cd "$scratch"
# Cargo takes a crate from git to be unchanged, so it would link whatever an earlier build made of the working tree.
cargo clean --quiet --workspace --manifest-path "$checkout/Cargo.toml"
cargo install --quiet --debug --locked --git "file://$checkout" --root from-git freshq
serves from-git/bin/freshq from-git

cargo package --quiet --workspace --no-verify --allow-dirty --target-dir "$scratch" --manifest-path "$checkout/Cargo.toml"
patches=()
for crate in "$scratch"/package/freshq-*.crate; do
    tar -xzf "$crate"
    folder=$(basename "$crate" .crate)
    name=${folder%-*}
    # No registry has the library crates yet, so the unpacked ones stand in for it.
    if [ "$name" = freshq ]; then root=$folder; else patches+=(--config "patch.crates-io.$name.path='$scratch/$folder'"); fi
done
cargo build --quiet --manifest-path "$root/Cargo.toml" "${patches[@]}" --bin freshq
serves "$CARGO_TARGET_DIR/debug/freshq" from-crates
