"""A consumer on Queen's published client, for: freshq scale orders --group billing -- python3 consumer.py"""

import asyncio
import os
import signal
from typing import Any

from queen import Queen


async def bill(message: Any) -> None:
    await asyncio.sleep(0.1)
    print("billed order", message["data"]["order"], flush=True)


async def main() -> None:
    async with Queen(os.environ["FRESHQ_URL"]) as queen:
        # On SIGTERM it finishes its message first. Otherwise that would wait until its lease has run out.
        stop = asyncio.Event()
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
        group = queen.queue(os.environ["FRESHQ_QUEUE"]).group(os.environ["FRESHQ_GROUP"]).subscription_mode("all")
        await group.batch(1).timeout_millis(1000).consume(bill, signal=stop)


asyncio.run(main())
