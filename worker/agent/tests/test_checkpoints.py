"""Which files become a checkpoint, when they are written as the usual trainers write them."""

import io
import json
import os
import pickle
import shutil
import struct
import subprocess
import tempfile
import time
import unittest
import zipfile
from pathlib import Path
from unittest import mock

from colab_mcp_agent.common.allocation import Allocation
from colab_mcp_agent.common.run import Run
from colab_mcp_agent.files import (
    checkpoint_logs,
    checkpoint_restore,
    checkpoints,
    file_content,
    file_formats,
    saves,
)

EVERYTHING = [(".*", True)]
USUAL = [(r".*(checkpoint|ckpt).*|.*\.(pt|pth|safetensors|h5|pkl)|.*/", True), (".*", False)]
TRAINER_FILES = (
    "config.json",
    "model.safetensors",
    "training_args.bin",
    "optimizer.pt",
    "scheduler.pt",
    "rng_state.pth",
    "trainer_state.json",
)
QUIET = 0.03


def content_of(name, step):
    """A whole file in the format that its name stands for."""
    if name.endswith(".json"):
        return json.dumps({"step": step}).encode()
    if name.endswith(".safetensors"):
        header = json.dumps({"w": {"data_offsets": [0, 4]}}).encode()
        return struct.pack("<Q", len(header)) + header + struct.pack("<I", step)
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as file:
        file.writestr("data.pkl", str(step))
    return archive.getvalue()


class CheckpointTest(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.root = Path(scratch.name).resolve()
        self.allocation = Allocation(str(self.root / "private"))
        self.allocation.root = str(self.root)
        self.job = self.root / "job"
        self.job.mkdir()
        self.usual = {"since": 0, "most_bytes": 10**9, "given": []}
        for patch in (
            mock.patch.object(saves, "QUIET_SECONDS", QUIET),
            mock.patch.object(saves, "TICK_SECONDS", 0),
            mock.patch.object(checkpoint_logs, "OPEN_NANOSECONDS", 0),
            # Its thread would write in the scratch folder while that is being deleted.
            mock.patch.object(checkpoints.Frozen, "guard"),
        ):
            patch.start()
            self.addCleanup(patch.stop)

    def write(self, *paths, step=1):
        for path in paths:
            time.sleep(0.012)  # Longer than a tick of the clock by which files are dated.
            (self.job / path).parent.mkdir(parents=True, exist_ok=True)
            (self.job / path).write_bytes(content_of(path, step))

    def hold_open(self, path, mode="ab"):
        (self.job / path).parent.mkdir(parents=True, exist_ok=True)
        file = (self.job / path).open(mode, buffering=0)
        self.addCleanup(file.close)
        file.write(b"PK\x03\x04")
        return file

    def look(self, program="running", patterns=None):
        """Looks after a pause that is long enough to be taken for the end of a save."""
        time.sleep(2 * QUIET)
        asked = {"folder": "job", "ours": "ours", "wait": 0, "home": None, "run": "r"}
        if patterns:
            asked.update(rules=EVERYTHING, patterns=patterns, usual=None)
        else:
            asked.update(rules=USUAL, patterns=[], usual=self.usual)
        return checkpoints.freeze(self.allocation, {**asked, "program": program})

    def taken(self, **how):
        return sorted(self.look(**how).get("times", ()))

    def folders(self, **how):
        return sorted({os.path.dirname(path) for path in self.taken(**how)})

    def test_a_trainers_folder_is_taken_only_with_its_last_file_and_never_with_its_log(self):
        for patterns in (None, ["out"]):
            with self.subTest(patterns):
                self.setUp()
                log = "out/runs/today/events.out.tfevents.1.host"
                self.hold_open(log)
                for name in TRAINER_FILES:
                    self.assertEqual(self.taken(patterns=patterns), [], f"before {name}")
                    self.write(f"out/checkpoint-9/{name}")
                (self.job / "out/checkpoint-10").mkdir()
                for name in TRAINER_FILES:
                    frozen = self.look(patterns=patterns)
                    self.assertEqual(frozen["newest"], "out/checkpoint-9", f"before {name}")
                    self.assertNotIn("out/checkpoint-10", frozen["attributes"]["folder_times"])
                    self.write(f"out/checkpoint-10/{name}")
                shutil.rmtree(self.job / "out/checkpoint-9")
                self.assertEqual(self.folders(patterns=patterns), ["out/checkpoint-10"])
                self.assertEqual([it[0] for it in self.look(patterns=patterns)["logs"]], [log])
                self.write("out/config.json", "out/model.safetensors", "out/training_args.bin")
                self.assertEqual(self.look("finished", patterns)["newest"], "out/model.safetensors")

    def test_an_older_folder_is_taken_while_the_newest_is_written_or_was_cut_off(self):
        for program in ("running", "broken"):
            self.setUp()
            self.write(*(f"out/checkpoint-1/{name}" for name in TRAINER_FILES))
            self.write(*(f"out/checkpoint-2/{name}" for name in TRAINER_FILES[:-1]))
            self.hold_open("out/checkpoint-2/trainer_state.json", "wb")
            self.assertEqual(self.folders(program=program), ["out/checkpoint-1"])

    def test_a_folder_is_compared_with_one_that_was_deleted_to_make_room_for_it(self):
        self.write("ckpt/step-1/model.pt", "ckpt/step-1/optimizer.pt", "ckpt/step-1/rng.pt")
        self.assertEqual(self.folders(), ["ckpt/step-1"])
        shutil.rmtree(self.job / "ckpt/step-1")
        self.write("ckpt/step-2/model.pt", "ckpt/step-2/optimizer.pt")
        self.assertIn("rng.pt", self.look()["unsettled"])
        self.write("ckpt/step-2/rng.pt")
        self.assertEqual(self.folders(), ["ckpt/step-2"])

    def test_files_that_are_overwritten_are_taken_only_together(self):
        for first, second in (
            ("model.pt", "optimizer.pt"),
            ("backup/latest.weights.h5", "backup/training_metadata.json"),
            ("model_{}.pt", "optimizer_{}.pt"),
            ("lr3_epoch100/model.pt", "lr3_epoch100/optimizer.pt"),
        ):
            with self.subTest(first):
                self.setUp()
                self.hold_open(os.path.join(os.path.dirname(first), "train.log"))
                whole = None
                for step in (1, 2, 3):
                    self.write(first.format(step), step=step)
                    for program in ("running", "running", "broken"):
                        frozen = self.look(program)
                        self.assertTrue(frozen["unsettled"])
                        self.assertEqual(frozen["id"], whole)
                    self.write(second.format(step), step=step)
                    frozen = self.look()
                    self.assertNotIn("unsettled", frozen)
                    whole = frozen["id"]

    def test_a_first_look_in_the_pause_of_a_later_save_is_not_deceived(self):
        self.write("model.pt", "optimizer.pt")
        if file_content.birth_time(str(self.job / "model.pt")) is None:
            self.skipTest("this file system has no birth times")
        self.write("model.pt", step=2)
        self.assertEqual(self.taken(), [])

    def test_a_file_that_is_not_in_every_save_delays_one_save_at_most(self):
        self.write("model.pt")
        self.assertEqual(self.taken(), [])
        self.write("model.pt", step=2)
        self.assertEqual(self.taken(), ["model.pt"])
        self.write("best.pt", "dataset_state.pt")
        self.assertNotIn("unsettled", self.look())
        self.write("model.pt", step=3)
        self.assertIn("dataset_state.pt", self.look()["unsettled"])
        for step in (4, 5):
            self.write("model.pt", step=step)
            self.assertNotIn("unsettled", self.look())

    def test_first_weights_are_whole_once_the_program_prints_again(self):
        self.write("model.pt")
        self.assertEqual(self.taken(), [])
        self.write("../private/runs/r/text")
        self.assertEqual(self.taken(), ["model.pt"])

    def test_a_silent_programs_first_weights_are_taken_in_the_end(self):
        for path in ("model.pt", "out/checkpoint-1/model.safetensors"):
            self.setUp()
            self.write(path)
            self.assertEqual(self.taken(), [])
            with mock.patch.object(saves, "ALONE_SECONDS", QUIET):
                self.assertEqual(self.taken(program="broken"), [])
                self.assertEqual(self.taken(), [path])

    def test_a_file_that_a_death_closed_is_not_taken_by_a_look_that_was_under_way(self):
        run, patterns = Run(self.allocation.folder, "r"), ["model.pt"]
        run.create({}, "")
        with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as program:
            run.update(pid=program.pid)
            self.write("model.pt")
            whole = self.look(patterns=patterns)["id"]
            self.assertTrue(whole)
            (self.job / "model.pt").write_bytes(b"PK")
        # Before its keeper has recorded the end, and then after.
        self.assertIn("just ended", self.look(patterns=patterns)["unsettled"])
        run.end(status="failed", pid=os.getpid())
        self.assertIn("just ended", self.look(patterns=patterns)["unsettled"])
        self.assertEqual(self.look("broken", patterns)["id"], whole)

    def test_saves_that_never_rest_are_explained(self):
        self.write("model.pt", "optimizer.pt")
        with mock.patch.object(saves, "QUIET_SECONDS", 1000):
            self.assertIn("COLAB_MCP_CHECKPOINT_STATE", self.look()["unsettled"])

    def test_a_curve_that_is_rewritten_between_saves_is_a_log(self):
        self.write("checkpoint.pt")
        for step in (1, 2):
            self.write("train_losses.npy", "history.pkl", step=step)
            frozen = self.look()
        self.assertEqual(list(frozen["times"]), ["checkpoint.pt"])
        self.assertEqual([it[0] for it in frozen["logs"]], ["history.pkl", "train_losses.npy"])

    def test_a_file_that_a_scan_caught_half_written_is_no_log(self):
        self.write("checkpoint.pt")
        with mock.patch.object(checkpoint_logs, "OPEN_NANOSECONDS", 1000 * saves.SECOND):
            for step in (1, 2):
                self.write("state.json", step=step)
                self.assertEqual(self.taken(), ["checkpoint.pt", "state.json"])

    def test_a_short_note_beside_whole_weights_survives_the_programs_death(self):
        self.write("checkpoint.pt")
        for text, taken in (("", []), ("1" * 8192, []), ("7", ["checkpoint.pt", "step.txt"])):
            (self.job / "step.txt").write_text(text)
            with mock.patch.object(checkpoint_logs, "OPEN_NANOSECONDS", 1000 * saves.SECOND):
                self.assertEqual(self.taken(program="broken"), taken)

    def test_a_set_that_the_first_release_froze_keeps_its_times(self):
        self.write("checkpoint.pt")
        times, index_file = self.look()["times"], self.root / "ours/frozen.json"
        index = json.loads(index_file.read_text())
        for name in ("attributes", "is_guess", "empty_folders"):
            del index[name]
        index_file.write_text(json.dumps(index))
        self.assertEqual(self.look()["times"], times)

    def test_lightnings_files_and_link_are_taken_and_its_logs_are_not(self):
        version = "lightning_logs/version_0"
        self.write(f"{version}/hparams.yaml", f"{version}/checkpoints/epoch=0-step=5.ckpt")
        self.hold_open(f"{version}/metrics.csv")
        (self.job / version / "checkpoints/last.ckpt").symlink_to("epoch=0-step=5.ckpt")
        with mock.patch.object(saves, "QUIET_SECONDS", 1000):
            frozen = self.look()
        self.assertEqual(list(frozen["times"]), [f"{version}/checkpoints/epoch=0-step=5.ckpt"])
        self.assertEqual(list(frozen["links"].values()), ["epoch=0-step=5.ckpt"])
        self.assertEqual(len(frozen["logs"]), 2)

    def test_a_table_is_a_log_only_if_it_is_written_apart_from_weights(self):
        self.write("out/results.jsonl")
        self.assertEqual(self.taken(patterns=["out"]), ["out/results.jsonl"])
        self.write("out/last.pt")
        self.hold_open("out/curve.csv")
        for step in (2, 3):
            self.write("out/results.jsonl", step=step)
            self.look(patterns=["out"])
        self.assertEqual(self.taken(patterns=["out"]), ["out/last.pt"])
        self.write("out/metrics.csv")
        self.assertIn("out/metrics.csv", self.taken(patterns=["out/metrics.csv", "out"]))

    def test_the_usual_names_take_only_what_the_program_wrote_and_what_fits(self):
        self.write("pretrained.pt", "data/a.pt", "config.json")
        self.usual.update(since=(self.job / "config.json").stat().st_ctime_ns)
        self.write("env/pyvenv.cfg", "env/lib/a.pth", "../elsewhere/b.pt")
        (self.job / "checkpoint-link").symlink_to("../elsewhere")
        self.write("checkpoint_1.pt", "checkpoint_2.pt", "step.json", "plot.png")
        self.assertEqual(self.taken(), ["checkpoint_1.pt", "checkpoint_2.pt", "step.json"])
        self.write("checkpoint_3.pt", "step.json")
        self.usual.update(most_bytes=len(content_of("a.pt", 1)) + 20)
        self.assertEqual(self.taken(), ["checkpoint_3.pt", "step.json"])
        self.usual.update(most_bytes=20)
        self.assertIn("COLAB_MCP_RESCUE_GB", self.look()["unsettled"])
        self.write("../private/incarnation.json")
        asked = {"folder": "job", "ours": "ours", "rules": USUAL, "carried": []}
        cleared = checkpoint_restore.reset(self.allocation, {**asked, "usual": self.usual})
        self.assertTrue(cleared["kept_in_place"] and (self.job / "checkpoint_1.pt").exists())

    def test_a_cut_file_is_told_from_a_whole_one(self):
        names = ("a.json", "a.safetensors", "a.pt")
        contents = {name: content_of(name, 1) for name in names}
        contents["a.pkl"] = pickle.dumps(["." * 50], 4)
        header = b"{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }".ljust(117) + b"\n"
        contents["a.npy"] = b"\x93NUMPY\x01\x00" + struct.pack("<H", 118) + header + bytes(24)
        # In each version of the superblock: the widths of an address, and where the end is stated.
        for version, widths_at, end_at in ((0, 13, 40), (1, 13, 44), (2, 9, 28), (3, 9, 28)):
            content = bytearray(b"\x89HDF\r\n\x1a\n" + bytes([version])).ljust(100, b"\0")
            content[widths_at : widths_at + 2] = (8, 8)
            struct.pack_into("<Q", content, end_at, len(content))
            contents[f"{version}.h5"] = content
        for name, content in contents.items():
            for length in range(len(content) + 1):
                (self.job / name).write_bytes(content[:length])
                is_complete = file_formats.is_complete(str(self.job / name))
                self.assertEqual(is_complete, length == len(content), (name, length))
