import errno
import json
import os
import random
import re
import tempfile
import tracemalloc
import unittest
from pathlib import Path
from unittest import mock

from colab_mcp_agent.common.journal import Journal
from colab_mcp_agent.common.run import Run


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

    def test_each_stream_keeps_its_start_and_its_end_and_the_rest_is_counted(self):
        run = self.run_named("one")
        journal = Journal(run, 5, [])
        for name, chunk in [("stdout", b"abc"), ("stderr", b"12345"), ("stdout", b"defg")] * 2:
            journal.stream(name, chunk)
        self.assertEqual(run.state()["truncated"], ["stdout"])
        self.assertEqual(journal.close()["total_bytes"], {"stdout": 14, "stderr": 10})
        stdout = b"abcde\n[colab-mcp: 4 bytes of stdout were dropped here]\ncdefg"
        self.assertEqual(self.streams(run), {"stdout": stdout, "stderr": b"1234512345"})

    def test_what_is_kept_is_in_order_and_in_whole_characters_and_each_gap_is_exact(self):
        for seed in range(200):
            chance = random.Random(seed)
            run, limit = self.run_named(str(seed)), chance.randint(4, 200)
            journal, printed = Journal(run, limit, []), {"stdout": b"", "stderr": b""}
            for _ in range(chance.randint(1, 60)):
                name = chance.choice(list(printed))
                chunk = "".join(chance.choices("abé€😀", k=chance.randint(1, 20))).encode()
                journal.stream(name, chunk)
                printed[name] += chunk
            journal.stream(name, b"last")
            printed[name] += b"last"
            dropped = journal.close()["dropped_bytes"]

            self.assertTrue(Path(run.path("text")).read_text().endswith("last"), f"seed {seed}")
            for name, kept in self.streams(run).items():
                if gap := re.search(rb"\n\[colab-mcp: (\d+) bytes.*\]\n", kept):
                    start, end = kept[: gap.start()], kept[gap.end() :]
                    self.assertLess(limit - 4, min(len(start), len(end)), f"seed {seed}")
                    kept = start + printed[name][len(start) :][: int(gap[1])] + end
                    dropped -= int(gap[1])
                self.assertEqual(kept, printed[name], f"seed {seed}")
            self.assertEqual(dropped, 0, f"seed {seed}")

    def test_a_cell_past_the_limit_keeps_its_last_message_and_its_own_end(self):
        run = self.run_named("one")
        journal = Journal(run, 100, ["hunter2"])
        for index in range(2):
            journal.event("cell", index=index)
            for _ in range(50):
                journal.stream("stdout", b"0123456789")
                journal.message("display_data", {"data": "x" * 60}, "plot")
            journal.message("error", {"evalue": "y" * 200}, f"Error {index}: hunter2")
            journal.event("cell_end")
        journal.close()
        text = Path(run.path("text")).read_text()
        events = [json.loads(line) for line in Path(run.path("events")).read_bytes().splitlines()]
        ends = [event["at"] for event in events if event["kind"] == "cell_end"]
        for index, cell in enumerate([text[: ends[0]], text[ends[0] : ends[1]]]):
            self.assertTrue(cell.endswith(f"dropped here]\nError {index}: [secret]\n"), cell)
            self.assertIn("bytes of stdout were dropped", cell)
            self.assertIn("bytes of rich output were dropped", cell)

    def test_memory_stays_bounded_past_the_limit(self):
        journal = Journal(self.run_named("one"), 5_000_000, [])
        tracemalloc.start()
        self.addCleanup(tracemalloc.stop)
        for _ in range(2000):
            journal.stream("stdout", bytes(50_000))
            journal.stream("stderr", bytes(2000))
        journal.close()
        self.assertLess(tracemalloc.get_traced_memory()[1], 4_000_000)

    def test_the_end_is_appended_unasked_but_ever_less_often(self):
        run = self.run_named("one")
        journal = Journal(run, 4, [])
        for second in range(120):
            with mock.patch("time.monotonic", return_value=second):
                journal.stream("stdout", b"%03d\n" % second)
                journal.announce()
        lines = self.streams(run)["stdout"].splitlines()
        self.assertEqual(list(filter(bytes.isdigit, lines)), [b"000", b"016", b"047", b"108"])
        journal.close()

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
