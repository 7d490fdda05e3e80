#!/usr/bin/env bash
# Makes database.dump, which mod.rs opens. Usage: make_dump.sh RELEASE_1_BINARY URL_OF_AN_EMPTY_DATABASE
# Use PostgreSQL 15, the oldest that is supported, so that every later one can restore the dump.
set -euo pipefail
binary=$1
database=$2
address=127.0.0.1:16632

"$binary" serve --database-url "$database" --listen $address &
broker=$!
trap 'kill $broker 2>/dev/null || true' EXIT
curl -sf --retry 30 --retry-connrefused --retry-delay 1 "http://$address/health" >/dev/null

send() { curl -sf -X "$1" --data-binary @- "http://$address/api/v1/$2" >/dev/null; }
pop() { curl -sf "http://$address/api/v1/pop/queue/$1?consumerGroup=g&subscriptionMode=all&batch=1&$2"; }
push() { printf '{"items":[{"queue":"%s","partition":"%s","transactionId":"%s","payload":%s}]}' "$@" | send POST push; }
ack() {
    python3 -c '
import json, sys
message = json.load(sys.stdin)["messages"][0]
receipt = {name: message[name] for name in ("transactionId", "partitionId", "leaseId")}
print(json.dumps(receipt | {"status": sys.argv[1], "error": "it failed"}))' "$1" | send POST ack
}

# Ids count as duplicates for thirty years, so that the test does not age.
echo '{"queue":"orders","options":{"retryLimit":1,"dedupWindowSeconds":946080000}}' | send POST configure
echo '{"maxLagSeconds":7}' | send PUT promises/orders/g
for id in "done" dead failed-once waiting; do push orders a $id "\"$id\""; done
pop orders "" | ack completed
pop orders "" | ack dlq
pop orders "" | ack failed
push abandoned a leased 1
pop abandoned leaseSeconds=1 >/dev/null

# Release 1 replays these into one segment of 300 MiB, which it cannot read.
for digit in 1 2 3 4 5; do
    push large a $digit "\"$(head -c 60M /dev/zero | tr '\0' $digit)\""
    pop large "" | ack dlq
done
echo '{"queue":"large"}' | send POST dlq/replay

kill $broker
wait $broker
psql -qc "select freshq.push('staged', '1')" "$database" >/dev/null
pg_dump --format=custom --no-owner --schema=freshq --file="$(dirname "$0")/database.dump" "$database"
