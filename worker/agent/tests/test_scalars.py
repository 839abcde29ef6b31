"""The readers of TensorBoard's and Lightning's logs, and the search for them."""

import json
import math
import os
import random
import struct
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path
from unittest import mock

import event_writer
import fuzz_scalars
from colab_mcp_agent.sampling import scalar_logs, search
from colab_mcp_agent.sampling.event_file import EventFile
from colab_mcp_agent.sampling.family import Family
from colab_mcp_agent.sampling.lightning_csv import LightningCsv
from colab_mcp_agent.sampling.points import MOST_SERIES, POINT_BYTES, Points
from colab_mcp_agent.sampling.scalar_logs import ScalarLogs
from colab_mcp_agent.sampling.subject import Subject
from event_writer import scalar, sized
from fuzz_scalars import read_all

RECORDED = Path(__file__).parent / "scalar_logs"


class FolderCase(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name).resolve()
        self.path = self.folder / "log"

    def read(self, reader, content, **options):
        self.path.write_bytes(content)
        return read_all(reader, self.path, **options)

    def steps(self, reader, content, **options):
        return [step for _, step, _ in self.read(reader, content, **options)]


class EventFileTest(FolderCase):
    def test_real_writers_files_read_as_in_tensorboard_wherever_they_are_cut(self):
        for library in ("torch", "tensorboardX", "tensorflow"):
            content, reader = (RECORDED / f"{library}.events").read_bytes(), EventFile()
            points = []
            for end in range(len(content) + 1):
                points += self.read(reader, content[:end])
            self.assertEqual(points, json.loads((RECORDED / f"{library}.json").read_text()))

    def test_a_tensor_may_list_its_value_packed_or_not(self):
        double, half = struct.pack("<d", 1.5), event_writer.varint(0x3E00)
        for tensor in (
            b"\x08\x02\x31" + double,
            b"\x08\x13\x68" + half,
            b"\x08\x13" + sized(13, half),
        ):
            content = event_writer.event(7, sized(1, b"x") + sized(8, tensor))
            self.assertEqual(self.read(EventFile(), content), [["x", 7, "1.5"]])

    def test_a_damaged_record_is_skipped_and_a_damaged_length_ends_the_file(self):
        first, second, third = (scalar("x", step, 1) for step in range(3))
        bad_value = second[:-5] + b"\x77" + second[-4:]
        self.assertEqual(self.steps(EventFile(), first + bad_value + third), [0, 2])
        self.assertEqual(self.steps(EventFile(), first + b"\x77" + second[1:] + third), [0])

    def test_a_large_picture_is_passed_over_unread(self):
        length = struct.pack("<Q", 1 << 30)
        with self.path.open("wb") as file:
            file.write(scalar("x", 1, 1) + length + event_writer.checksum(length))
            file.seek((1 << 30) + 4, os.SEEK_CUR)
            file.write(scalar("x", 2, 1))
        with mock.patch.object(os, "pread", wraps=os.pread) as pread:
            self.assertEqual(len(read_all(EventFile(), self.path)), 2)
        self.assertLess(sum(call.args[1] for call in pread.call_args_list), 1 << 20)

    def test_records_from_before_the_run_are_left_out_unless_it_began_the_file(self):
        old, new = scalar("x", 1, 1, at=100), scalar("x", 2, 1, at=300)
        self.assertEqual(self.steps(EventFile(), old + new, since=200), [2])
        self.assertEqual(self.steps(EventFile(), new + old, since=200), [2, 1])

    def test_records_that_are_flushed_late_go_to_the_cell_that_flushed_them(self):
        start, late = scalar("x", 1, 1, at=110), scalar("x", 2, 1, at=120)
        for flushed in (b"", start):
            reader = EventFile()
            steps = self.steps(reader, flushed, since=100)
            self.assertEqual(steps + self.steps(reader, start + late, since=200), [1, 2])
        self.assertEqual(self.steps(reader, late + start, since=200), [])

    def test_a_file_that_shrinks_repeats_nothing_and_another_is_read_from_its_start(self):
        records, reader = [scalar("x", step, 1, at=100 + step) for step in range(9)], EventFile()
        self.assertEqual(self.steps(reader, b"".join(records[:4])), [0, 1, 2, 3])
        self.assertEqual(self.steps(reader, records[0] + records[4]), [4])
        self.assertEqual(self.steps(reader, b"".join(records[5:])), [5, 6, 7, 8])


class LightningCsvTest(FolderCase):
    def test_a_widened_file_repeats_nothing_wherever_its_rewriting_is_seen(self):
        early, late = ((RECORDED / f"lightning{it}.csv").read_bytes() for it in ("-early", ""))
        reader, points = LightningCsv(str(self.path)), []
        for content in (early, late):
            for end in range(len(content) + 1):
                points += self.read(reader, content[:end])
        self.assertEqual(points, json.loads((RECORDED / "lightning.json").read_text()))

    def test_a_file_that_is_replaced_is_read_from_its_start(self):
        reader = LightningCsv(str(self.path))
        self.assertEqual(self.steps(reader, b"a,step\n1,1\n1,2\n"), [1, 2])
        self.assertEqual(self.steps(reader, b"a,step\n2,3\n2,4\n2,5\n"), [3, 4, 5])
        self.assertEqual(self.steps(reader, b"b,step\n2,6\n"), [6])

    def test_other_tables_and_cells_that_are_no_numbers_are_ignored(self):
        for content in (
            b"epoch,loss\n1,2\n",
            b"step,loss\n1,2\n",
            b",a,step\n0,1,2\n",
            b"x" * 99_999,
        ):
            self.assertEqual(self.read(LightningCsv(str(self.path)), content), [])
        unsorted = LightningCsv(str(self.folder / "version_3/metrics.csv"))
        content = b"step,loss,note\n1,2,text\nx,3,\n4,5\n"
        self.assertEqual(self.read(unsorted, content), [["loss", 1, "2.0"]])


class FuzzingTest(FolderCase):
    def test_mutations_of_the_real_files(self):
        for target in fuzz_scalars.TARGETS:
            seeds = list(fuzz_scalars.seeds(target))
            for seed in range(300):
                chance = random.Random(seed)
                data = bytearray(chance.choice(seeds))
                for _ in range(chance.randint(1, 4)):
                    place = chance.randrange(len(data) + 1)
                    data[place : place + chance.randint(0, 2)] = chance.randbytes(
                        chance.randint(0, 2)
                    )
                fuzz_scalars.check(target, bytes(data), str(self.folder))


class SearchTest(FolderCase):
    def subject(self, *argv):
        return Subject(os.getpid(), str(self.folder), ["python", *argv], {})

    def make(self, *paths):
        for path in paths:
            (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / path).touch()
        return {str(self.folder / path) for path in paths}

    def test_only_fresh_logs_outside_environments_hidden_folders_and_mounts_are_found(self):
        os.utime(*self.make("runs/old/a.tfevents"), (1, 1))
        subject = self.subject("--logdir=.named")
        wanted = self.make("metrics.csv", "a/b/c/x.tfevents.1", ".named/x.tfevents.1")
        self.make("env/pyvenv.cfg", "env/metrics.csv", ".git/metrics.csv", "disk/metrics.csv")
        with mock.patch.object(search.mounts, "types", lambda: {str(self.folder / "disk"): "nfs"}):
            self.assertEqual(set(search.LogSearch().look(subject, 100, math.inf)), wanted)

    def test_each_look_is_bounded_and_a_large_tree_is_covered_in_time(self):
        subject = self.subject()
        wanted = self.make(*(f"d{a}/e{b}/metrics.csv" for a in range(20) for b in range(20)))
        for folder, _, _ in os.walk(self.folder):
            os.utime(folder, (1, 1))
        logs, found = search.LogSearch(), set()
        with mock.patch.object(os, "scandir", wraps=os.scandir) as scandir:
            for _ in range(100):
                with mock.patch.object(os, "stat", wraps=os.stat) as stat:
                    found.update(logs.look(subject, 30, math.inf))
                self.assertLess(stat.call_count, 70)
        self.assertEqual((found, scandir.call_count), (wanted, 1 + 20 + 400))
        fresh = self.make("runs/new/x.tfevents.1")
        self.assertLess(fresh, set(logs.look(subject, 30, math.inf)))

    def test_a_glance_finds_the_usual_folder_in_one_too_large_to_list(self):
        subject = self.subject()
        self.make(*map(str, range(2000)))
        wanted = self.make("runs/a/x.tfevents.1")
        self.assertEqual(set(search.LogSearch().glance(subject, [], 40)), wanted)


class OwnershipTest(FolderCase):
    def follow(self, subject, *paths):
        logs, points = ScalarLogs(subject, Family(subject), {}), Points(lambda text: text)
        logs.consider([str(path) for path in paths])
        return logs, points

    def begin(self):
        """A run that begins after every file so far, even by the coarse clock of files."""
        time.sleep(0.03)
        return Subject(os.getpid(), str(self.folder), [], {})

    @unittest.skipUnless(sys.platform == "linux", "only Linux shows other processes' files cheaply")
    def test_logs_of_other_processes_and_hosts_are_left_alone(self):
        older = self.folder / "metrics.csv"
        older.write_text("older,step\n1,1\n")
        subject, host = self.begin(), os.uname().nodename
        names = {
            "ended": f"tfevents.1.{host}.999999999.0.v2",
            "unnamed": f"tfevents.1.{host}",
            "living": f"tfevents.1.{host}.1.0",
            "remote": "tfevents.1.another-node.999999999.0",
            "held": f"tfevents.2.{host}",
        }
        for tag, name in names.items():
            (self.folder / name).write_bytes(scalar(tag, 1, 1))
        with older.open("a") as file:
            file.write("2,2\n")
        # A child in our own Unix session is no part of the run.
        with (self.folder / names["held"]).open("ab") as held:
            stranger = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=held)
        with stranger:
            logs, points = self.follow(subject, *self.folder.iterdir())
        logs.read(points, 100)
        found = {name for _, name in points.take()}
        if scalar_logs._birth(str(older)) is None:
            found.discard("older")  # This file system cannot tell it from a new one.
        self.assertEqual(found, {"ended", "unnamed"})

    def test_names_and_work_are_bounded_and_a_busy_log_starves_no_other(self):
        subject, busy, calm = self.begin(), self.folder / "a.tfevents", self.folder / "b.tfevents"
        busy.write_bytes(b"".join(scalar(f"name{step}", step, 1) for step in range(5000)))
        calm.write_bytes(scalar("accuracy", 1, 1))
        logs, points = self.follow(subject, busy, calm)
        self.assertTrue(logs.read(points, 100))
        self.assertIn((".", "accuracy"), points.series)
        self.assertLessEqual(sum(map(len, points.series.values())), 100 * POINT_BYTES)
        with busy.open("ab") as file:
            file.write(scalar("val_loss", 1, 1))
        while logs.read(points, 100):
            pass
        self.assertEqual(len(points.series), MOST_SERIES + 1)
        self.assertIn((".", "val_loss"), points.series)
