"""Tasks that note each start and end in the file NOTES. As a program, it sends the one that it is given."""

import os
import sys
import time
from pathlib import Path
from urllib.parse import urlsplit

from celery import Celery

NOTES = Path(os.environ["NOTES"])
credentials = f"{os.environ['AWS_ACCESS_KEY_ID']}:{os.environ['AWS_SECRET_ACCESS_KEY']}"
app = Celery("celery_app", broker=f"sqs://{credentials}@{urlsplit(os.environ['FRESHQ_URL']).netloc}")
app.conf.update(
    broker_transport_options={"region": "us-east-1", "is_secure": False, "visibility_timeout": 6, "wait_time_seconds": 2},
    task_acks_late=True,
)


def note(text):
    with NOTES.open("a") as notes:
        print(text, file=notes)


@app.task(name="plain")
def plain(text):
    note(text)


@app.task(name="flaky", bind=True)
def flaky(task, text):
    if task.request.retries < 2:
        raise task.retry(countdown=0.2)
    note(f"{text} after {task.request.retries} retries")


@app.task(name="later")
def later(text, due_at):
    note(text if time.time() >= due_at else "too early")


@app.task(name="hanging")
def hanging(text):
    if "hangs" not in NOTES.read_text():
        note("hangs")
        time.sleep(600)
    note(text)


if __name__ == "__main__":
    _, name, text = sys.argv
    if name == "later":
        later.apply_async((text, time.time() + 2), countdown=2)
    else:
        app.tasks[name].delay(text)
