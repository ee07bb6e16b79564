"""topocast itself, except that SIGUSR1 makes it log how many tasks it has. Nothing outside the process can see that."""

import asyncio
import os
import signal

from topocast.cli import main

if __name__ == "__main__":
    signal.signal(
        signal.SIGUSR1, lambda *_: os.write(2, b'{"event": "census", "tasks": %d}\n' % len(asyncio.all_tasks()))
    )
    main()
