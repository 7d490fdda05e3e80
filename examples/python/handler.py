"""freshq work orders --group billing --persistent -- python3 handler.py"""

import json
import sys

for line in sys.stdin:
    try:
        print("billed order", json.loads(line)["data"]["order"], file=sys.stderr)
        print(json.dumps({"status": "completed"}), flush=True)
    except (KeyError, TypeError) as error:
        print(json.dumps({"status": "failed", "error": repr(error)}), flush=True)
