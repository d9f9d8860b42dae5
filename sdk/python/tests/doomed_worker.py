"""The Temporal example's worker, killed just before or just after it reports an effect."""

import asyncio
import os
import signal
import sys

import temporal_payout

from finalgate._execution import Execution


async def report(self, request, real=Execution._report):
    if point == "after":
        await real(self, request)
    os.kill(os.getpid(), signal.SIGKILL)


point = sys.argv.pop(1)
Execution._report = report
asyncio.run(temporal_payout.main())
