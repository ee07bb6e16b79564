"""topocast itself, except that SIGUSR1 makes it log its tasks and live objects, which cannot be seen from outside."""

import asyncio
import json
import os
import signal
import sys

from topocast.cli import main


def report(*_: object) -> None:
    line = {"event": "census", "tasks": len(asyncio.all_tasks()), "objects": sys.getallocatedblocks()}
    os.write(2, f"{json.dumps(line)}\n".encode())


if __name__ == "__main__":
    signal.signal(signal.SIGUSR1, report)
    main()
