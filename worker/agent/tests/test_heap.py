import platform
import subprocess
import sys
import unittest

THREADS, FRAME = 4, 2_000_000
# Each runs in a process of its own, as the settings last, and prints what stays resident.
START = """
import asyncio, threading, psutil
from colab_mcp_agent.server import heap

ours, memory = heap.Heap(), psutil.Process().memory_info
before = memory().rss
"""
IN_THREADS = f"""
step = threading.Barrier({THREADS + 1})

def transfer():
    for _ in range(3):
        len(b"x" * {FRAME} + b"y")
    step.wait()
    step.wait()

for _ in range({THREADS}):
    threading.Thread(target=transfer).start()
step.wait()
print(memory().rss - before)
step.wait()
"""
WITH_HOLES = f"""
async def work():
    heap.QUIET_SECONDS = 0.01
    ours.trim_when_quiet()
    blocks = [b"x" * ({FRAME} // 20) for _ in range(100)]
    del blocks[:-1]
    print(memory().rss - before)
    await asyncio.sleep(2 * heap.QUIET_SECONDS)
    print(memory().rss - before)

asyncio.run(work())
"""


def kept_by(program):
    said = subprocess.check_output([sys.executable, "-c", START + program], timeout=60)
    return [int(line) for line in said.split()]


@unittest.skipUnless(platform.libc_ver()[0] == "glibc", "it needs glibc")
class HeapTest(unittest.TestCase):
    def test_threads_keep_no_frame_that_they_have_freed(self):
        (kept,) = kept_by(IN_THREADS)
        self.assertLess(kept, FRAME)

    def test_free_pages_below_a_block_in_use_are_returned_once_requests_pause(self):
        during, after = kept_by(WITH_HOLES)
        self.assertGreater(during, 3 * FRAME)
        self.assertLess(after, FRAME)
