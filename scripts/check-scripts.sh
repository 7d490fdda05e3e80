#!/usr/bin/env bash
# Lints and type-checks what is not Rust. Needs shellcheck, npm, and ruff, mypy and queen-mq for python3.
set -euo pipefail
cd "$(dirname "$0")/.."
shellcheck .ci/run scripts/*.sh tests/system/release_1/*.sh
ruff check --no-cache --line-length 120 examples/python examples/celery tests/system/sqs/clients tests/system/queen_client
mypy --strict --cache-dir /dev/null examples/python
# Celery has no type annotations of its own.
mypy --strict --ignore-missing-imports --cache-dir /dev/null examples/celery

tools=target/node-tools
npm install --silent --no-audit --no-fund --prefix "$tools" typescript@5 @types/node@20 oxlint@1
javascript=(crates/broker/src/front/dashboard/assets/*.js examples/javascript/*.mjs)
"$tools/node_modules/.bin/oxlint" --deny-warnings "${javascript[@]}" tests/system/sqs/clients/*.mjs
"$tools/node_modules/.bin/tsc" --noEmit --strict --allowJs --checkJs --skipLibCheck --target es2022 --module esnext \
    --moduleResolution bundler --moduleDetection force --typeRoots "$tools/node_modules/@types" "${javascript[@]}"
