#!/usr/bin/env bash
# Runs the README's first two shell blocks as written: the broker, and the first message beside it.
set -euo pipefail
cd "$(dirname "$0")/.."
block() { awk -v wanted="$1" '/^```/ { inside = ($0 == "```sh" && ++seen == wanted); next } inside' README.md; }

FRESHQ_DATA_DIR=$(mktemp -d)
export FRESHQ_DATA_DIR
chmod 755 "$FRESHQ_DATA_DIR"
bash -c "exec $(block 1 | head -n 1)" >"$FRESHQ_DATA_DIR/output" &
broker=$!
trap 'kill "$broker"; wait "$broker"; rm -rf "$FRESHQ_DATA_DIR"' EXIT
until grep -q 'is serving' "$FRESHQ_DATA_DIR/output"; do
    kill -0 "$broker"
    sleep 0.2
done
bash -ec "$(block 2)" | grep -F '"data":{"hello": "world"}'
