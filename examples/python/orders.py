"""Pushes three orders and bills them, with Queen's published client, unchanged."""

import asyncio
import os
from typing import Any

from queen import Queen


async def bill(message: Any) -> None:
    """Returning completes the message, and raising fails it."""
    print("billed order", message["data"]["order"])


async def main() -> None:
    async with Queen(os.environ.get("FRESHQ_URL", "http://127.0.0.1:6632")) as queen:
        await queen.queue("python-orders").config({"retry_limit": 5}).create()
        await queen.queue("python-orders").partition("alice").push([{"data": {"order": n}} for n in (1, 2, 3)])
        await queen.queue("python-orders").group("billing").subscription_mode("all").each().limit(3).consume(bill)


asyncio.run(main())
