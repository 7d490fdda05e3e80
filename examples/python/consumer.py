"""A consumer on Queen's published client, for: freshq scale orders --group billing -- python3 consumer.py"""

import asyncio
import os
from typing import Any

from queen import Queen


async def bill(message: Any) -> None:
    await asyncio.sleep(0.1)
    print("billed order", message["data"]["order"], flush=True)


async def main() -> None:
    async with Queen(os.environ["FRESHQ_URL"]) as queen:
        await queen.queue(os.environ["FRESHQ_QUEUE"]).group(os.environ["FRESHQ_GROUP"]).batch(1).each().consume(bill)


asyncio.run(main())
