"""Consumes with Queen's client and its defaults, and prints each message. The first call of the handler raises."""

import asyncio
import os

from queen import Queen

calls = 0


async def handle(message):
    global calls
    calls += 1
    if calls == 1:
        raise RuntimeError("once")
    print("handled", message["data"], flush=True)


async def main():
    async with Queen(os.environ["FRESHQ_URL"]) as queen:
        group = queen.queue("q").group("g").subscription_mode("all")
        await group.timeout_millis(500).concurrency(8).each().consume(handle)


asyncio.run(main())
