"""freshq work orders --group billing --persistent -- python3 handler.py"""

import json
import sys

for message in map(json.loads, sys.stdin):
    try:
        print("billed order", message["data"]["order"], file=sys.stderr)
        answer = {"status": "completed"}
    except (KeyError, TypeError) as error:
        answer = {"status": "failed", "error": repr(error)}
    print(json.dumps({"id": message["id"], **answer}), flush=True)
