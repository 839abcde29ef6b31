import errno
import json
import os
import random
import tempfile
import unittest
from pathlib import Path
from unittest import mock

from colab_mcp_agent.journal import Journal
from colab_mcp_agent.run import Run


class JournalTest(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.private = folder.name

    def run_named(self, name):
        run = Run(self.private, name)
        self.assertTrue(run.create({}, "keeper"))
        return run

    def streams(self, run):
        text = Path(run.path("text")).read_bytes()
        events = [json.loads(line) for line in Path(run.path("events")).read_bytes().splitlines()]
        streams = {"stdout": b"", "stderr": b""}
        for event, end in zip(events, [event["at"] for event in events[1:]] + [len(text)]):
            streams[event["kind"]] += text[event["at"] : end]
        return streams

    def test_nothing_runs_twice_because_an_id_is_recorded_once(self):
        run = self.run_named("one")
        run.update(status="running")
        self.assertFalse(run.create({"other": "work"}, "keeper"))
        self.assertEqual((run.spec(), run.state()["status"]), ({}, "running"))

    def test_each_stream_has_its_own_limit_and_the_rest_is_counted(self):
        run = self.run_named("one")
        journal = Journal(run, 5, [])
        for name, chunk in [("stdout", b"abc"), ("stderr", b"12345"), ("stdout", b"defg")] * 2:
            journal.stream(name, chunk)
            if chunk == b"defg":
                self.assertIn("stdout", run.state()["truncated"])
        self.assertEqual(journal.close()["total_bytes"], {"stdout": 14, "stderr": 10})
        self.assertEqual(self.streams(run), {"stdout": b"abcde", "stderr": b"12345"})

    def test_a_disk_that_fills_now_and_then_loses_only_what_is_counted(self):
        real_write = os.write
        for seed in range(50):
            chance = random.Random(seed)

            def flaky_write(descriptor, content, chance=chance):
                if chance.random() < 0.3:
                    raise OSError(errno.ENOSPC, "No space left on device")
                return real_write(descriptor, content[: chance.randint(1, 40)])

            run = self.run_named(str(seed))
            journal = Journal(run, 10**9, [])
            with mock.patch("os.write", flaky_write):
                for _ in range(50):
                    name = chance.choice(["stdout", "stderr"])
                    journal.stream(name, name[3].encode() * 10)
            journal.stream("stdout", b"o")
            dropped = journal.close()["dropped_bytes"]

            kept = self.streams(run)
            self.assertEqual(set(kept["stdout"]), {ord("o")}, f"seed {seed}")
            self.assertLessEqual(set(kept["stderr"]), {ord("e")}, f"seed {seed}")
            self.assertEqual(sum(map(len, kept.values())) + dropped, 501, f"seed {seed}")
