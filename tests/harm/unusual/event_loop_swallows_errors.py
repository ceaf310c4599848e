"""An asyncio callback, a task and a cancelled task all raise and clean up slowly. The loop survives them."""

import asyncio
import os
import time
from pathlib import Path

events = []


def report_progress():
    try:
        raise ConnectionResetError("the dashboard hung up")
    finally:
        time.sleep(4)


async def rollout(number):
    try:
        await asyncio.sleep(3600 if number == 2 else 0.1)
        return 1 / number
    finally:
        time.sleep([4, 0, 8][number])  # closes its simulator
        events.append(f"closed {number}")


async def main():
    loop = asyncio.get_running_loop()
    loop.set_exception_handler(lambda loop, context: events.append(repr(context["exception"])))
    loop.call_soon(report_progress)
    tasks = [asyncio.create_task(rollout(number)) for number in range(3)]
    await asyncio.wait(tasks[:2])
    tasks[2].cancel()
    results = await asyncio.gather(*tasks, return_exceptions=True)
    print([type(result).__name__ for result in results])


asyncio.run(main())
Path(f"events-{os.environ['RANK']}").write_text(f"{sorted(events)}\n")
