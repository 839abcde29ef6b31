"""What ends a poll's wait."""

import os
import tempfile
import unittest

from colab_mcp_agent.common import disk
from colab_mcp_agent.common.run import Run
from colab_mcp_agent.server import pages

NOTHING = {"samples": 0, "data": 0, "events": 0, "text": 0}
QUIET = disk.encode({"usage": {"quiet_seconds": 15.0}}) + b"\n"


class NewsTest(unittest.TestCase):
    def is_news(self, samples, *, may_wait=True, text=0):
        with tempfile.TemporaryDirectory() as folder:
            run = Run(folder, "r")
            os.makedirs(run.folder)
            disk.put(run.path("samples"), samples)
            asked = {"cursor": NOTHING, "budget": 1000, "quiet_samples_wait": may_wait}
            return pages._is_news(run, asked, {**NOTHING, "samples": len(samples), "text": text})

    def test_only_quiet_samples_wait_and_only_when_the_worker_allows_it(self):
        self.assertFalse(self.is_news(QUIET * 3))
        self.assertFalse(self.is_news(b"", may_wait=False))
        self.assertTrue(self.is_news(QUIET, may_wait=False))
        self.assertTrue(self.is_news(QUIET, text=1))
        alive = {"usage": {"quiet_seconds": 0}}
        logged = {"usage": {"quiet_seconds": 15.0}, "scalars": []}
        for sample in (alive, logged, {"time": 1}):
            self.assertTrue(self.is_news(QUIET + disk.encode(sample) + b"\n" + QUIET), sample)
        self.assertTrue(self.is_news(QUIET + QUIET[:9]))
