#!/usr/bin/env bash
# Runs the given freshq under the usual loads, on a private PostgreSQL that is removed afterwards.
# Code that these loads never run is optimised for size, so a new busy path needs a load here.
set -euo pipefail
freshq=${1:?"usage: $0 PROGRAM"}

# A setting such as FRESHQ_DATABASE_URL would send the loads to a real system.
for setting in "${!FRESHQ_@}"; do
    [ "$setting" = FRESHQ_POSTGRES_BIN ] || unset "$setting"
done

# Under root, PostgreSQL runs as another user, who must be able to reach its folder.
umask 022
scratch=$(mktemp -d)
chmod 755 "$scratch"
brokers=()

# A broker writes its profile as it exits. The newest goes first, since the oldest runs the database.
clean_up() {
    trap '' INT TERM HUP
    for broker in "${brokers[@]}"; do
        kill "$broker" 2>/dev/null || true
        wait "$broker" || true
    done
    rm -rf "$scratch"
}
trap clean_up EXIT

# Takes a file for the broker's output, and then its flags. Returns once it serves.
start_broker() {
    local log=$1
    shift
    touch "$log"
    # A broker that gets two signals exits without stopping PostgreSQL. With setsid, only clean_up sends it one.
    setsid "$freshq" serve --listen 127.0.0.1:0 "$@" >"$log" 2>&1 &
    local broker=$!
    brokers=("$broker" "${brokers[@]}")
    until grep -q 'is serving' "$log"; do
        kill -0 "$broker" 2>/dev/null || { cat "$log" >&2; exit 1; }
        sleep 0.1
    done
}

url_in() {
    grep -om1 'http://127.0.0.1:[0-9]*' "$1"
}

# Each load sends a number of messages, so that it weighs the same on a slow machine as on a fast one.
load() {
    echo "Training: freshq bench $*"
    "$freshq" bench "$@" >"$scratch/report" 2>&1 || { cat "$scratch/report" >&2; exit 1; }
}

batched=(--producers 4 --batch 100 --consumers 8 --pop-batch 500)
single=(--producers 64 --batch 1 --consumers 8 --pop-batch 100)
jobs=(--producers 64 --batch 1 --consumers 64 --pop-batch 4)
scatter=(--producers 4 --batch 100 --consumers 8 --pop-batch 64 --scatter)

FRESHQ_AUTH_SECRET=$(head -c 32 /dev/urandom | base64)
export FRESHQ_AUTH_SECRET
FRESHQ_TOKEN=$("$freshq" token --role admin)
export FRESHQ_TOKEN

start_broker "$scratch/first" --data-dir "$scratch/data"
FRESHQ_URL=$(url_in "$scratch/first")
export FRESHQ_URL
load "${batched[@]}" --count 400k --partitions 100
load "${batched[@]}" --count 400k --unordered
load "${batched[@]}" --count 100k --partitions 100 --groups 10
load "${single[@]}" --count 50k --partitions 1024
load "${jobs[@]}" --count 50k --partitions 1024
load "${jobs[@]}" --count 50k --unordered
load --sqs --count 50k
load "${scatter[@]}" --count 100k --partitions 10k
load --producers 1 --batch 1 --consumers 1 --count 1k --partitions 1 --rate 300

# The second broker has a tiny deduplication cache, so that the code for a full one runs too.
database=$(grep -om1 'postgres://.*' "$scratch/first")
start_broker "$scratch/second" --database-url "$database" --dedup-cache-mb 2
FRESHQ_URL+=,$(url_in "$scratch/second")
load "${batched[@]}" --count 400k --partitions 100
load "${single[@]}" --count 30k --partitions 1024
