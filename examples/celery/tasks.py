"""Celery on freshq. See docs/sqs.md for the commands that run it under a promise.

`python3 tasks.py 200` sends 200 tasks, and `celery --app tasks worker` works on them.
"""

import os
import sys
import time
from urllib.parse import urlsplit

from celery import Celery

broker = urlsplit(os.environ.get("FRESHQ_URL", "http://127.0.0.1:6632"))
# Without authentication any key will do. With it, `freshq token --sqs` prints these two variables.
key = os.environ.get("AWS_ACCESS_KEY_ID", "any")
secret = os.environ.get("AWS_SECRET_ACCESS_KEY", "any")

app = Celery("tasks", broker=f"sqs://{key}:{secret}@{broker.netloc}")
app.conf.update(
    task_default_queue="thumbnails",
    broker_transport_options={
        "region": "us-east-1",
        "is_secure": broker.scheme == "https",
        # A busy worker looks this often whether it is free again. With the default, it runs one task a second at most.
        "polling_interval": 0.01,
        # A worker that is asked to stop first waits for its poll to end.
        "wait_time_seconds": 1,
    },
    # A task stays in the queue until it is done, so it outlives its worker, and the promise sees how long it takes.
    task_acks_late=True,
    # A worker takes only what it can start. Otherwise the tasks that it hoards would wait where no new worker can help.
    worker_prefetch_multiplier=1,
)


@app.task(name="thumbnail")  # type: ignore[untyped-decorator]
def thumbnail(picture: int) -> None:
    time.sleep(0.2)
    print("made thumbnail", picture, flush=True)


if __name__ == "__main__":
    for number in range(int(sys.argv[1])):
        thumbnail.delay(number)
