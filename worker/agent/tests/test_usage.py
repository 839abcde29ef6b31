"""What counts as life, how GPUs are read, and how the file of samples is bounded."""

import errno
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import unittest
from pathlib import Path
from unittest import mock

from colab_mcp_agent.common import journal_space
from colab_mcp_agent.common.journal import Journal
from colab_mcp_agent.common.run import Run
from colab_mcp_agent.sampling import gpu_watch, life, recording, sample_log, sampler, search, usage
from colab_mcp_agent.sampling.family import Family
from colab_mcp_agent.sampling.subject import Subject

# Does one thing for each signal, and then says so by a means that moves no data.
ACTOR = """
import os, signal, socket, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
link = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
os.mkdir("0")
for number, action in enumerate(sys.argv[2:], 1):
    signal.sigwait([signal.SIGUSR1])
    exec(action)
    os.rename(str(number - 1), str(number))
signal.sigwait([signal.SIGUSR1])
"""
# Connects the actor to itself, over both families where there are two, as torchrun does.
CONNECT_TO_ITSELF = """
is_dual = socket.has_dualstack_ipv6()
family = socket.AF_INET6 if is_dual else socket.AF_INET
address = ("::ffff:127.0.0.1" if is_dual else "127.0.0.1", 0)
store = socket.create_server(address, family=family, dualstack_ipv6=is_dual)
near = socket.create_connection(("127.0.0.1", store.getsockname()[1]))
far, log = store.accept()[0], open("log", "wb", 0)
def poll():
    os.write(near.fileno(), b"any news?")
    os.read(far.fileno(), 100)
"""
# The actor goes on as the child of a helper with wandb's name, and says which pid it has.
UNDER_A_TRACKER = """
import ctypes, os
def fork():
    if os.fork():
        os.wait()
        os._exit(0)
def rename(name):
    ctypes.CDLL(None).prctl(15, name, 0, 0, 0)
fork(), rename(b"wandb-core"), fork(), rename(b"monitor")
with open("pid", "w") as file: file.write(str(os.getpid()))
"""


class FolderCase(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name).resolve()

    def until(self, holds):
        deadline = time.monotonic() + 120
        while not holds():
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.01)


@unittest.skipUnless(sys.platform == "linux", "other systems count less")
class LifeTest(FolderCase):
    def watch(self, code, *arguments):
        argv = [sys.executable, "-S", "-c", code, *arguments]
        self.child = subprocess.Popen(argv, cwd=self.folder, start_new_session=True)
        self.addCleanup(self.child.wait)
        self.addCleanup(os.killpg, self.child.pid, signal.SIGKILL)
        self.subject = Subject(self.child.pid, str(self.folder), [], {})
        self.family = Family(self.subject)
        self.life = life.Life(self.family)

    def shows(self, cpu_percent=0.0, gpu=False, is_gpu_measured=True):
        self.family.refresh()
        return self.life.shows(
            cpu_percent, 5, gpu_may_be_working=gpu, is_gpu_measured=is_gpu_measured
        )

    def watch_actor(self, code, actions):
        """Returns the other end of the actor's connection."""
        with socket.create_server(("127.0.0.1", 0)) as server:
            self.watch(code, str(server.getsockname()[1]), *actions)
            link = server.accept()[0]
        self.addCleanup(link.close)
        self.until((self.folder / "0").exists)
        return link

    def act(self, pid, number):
        os.kill(pid, signal.SIGUSR1)
        self.until((self.folder / str(number)).exists)

    def until_quiet(self):
        self.until(lambda: not self.shows())

    def test_a_little_traffic_is_life_and_so_is_what_cannot_be_measured(self):
        actions = ["link.recv(1000)", "link.send(b'x')", "open('f', 'wb').write(b'8 bytes\\n')"]
        actions.append("open('f', 'rb').read()")
        link = self.watch_actor(ACTOR, actions)
        for number, action in enumerate(actions, 1):
            self.until_quiet()
            if number == 1:
                link.send(bytes(1000))
            self.act(self.child.pid, number)
            if number == 2:
                link.recv(1)
                self.until(self.shows)  # It counts once it is acknowledged.
            else:
                self.assertTrue(self.shows(), action)

        self.until_quiet()
        self.assertTrue(self.shows(cpu_percent=10))
        self.until_quiet()
        self.assertTrue(self.shows(cpu_percent=None))
        self.until_quiet()
        with mock.patch.object(life.sockets, "connections", side_effect=OSError):
            self.assertTrue(self.shows() and self.shows())
        self.until_quiet()
        with mock.patch.object(self.family, "open_files", return_value={1: {"": "/dev/accel0"}}):
            self.assertTrue(self.shows() and self.shows())

    def test_polling_within_the_run_is_no_life_and_hides_none(self):
        # As on tmpfs, nothing counts as stored. On some disks even the actor's renaming would.
        counters = life._Counters
        in_memory = mock.patch.object(life, "_Counters", lambda *it, stored=0: counters(*it))
        # What the threads are doing at the moment of a sample depends on the machine's load.
        with in_memory, mock.patch.object(life, "_runnable_threads", return_value=set()):
            lively = ["poll(); log.write(b'a line')", "poll(); link.recv(1000)"]
            lively.append("poll(); open('/dev/zero', 'rb').read(99_999)")
            lively.append("open('/dev/null', 'wb').write(b'a line')")
            link = self.watch_actor(ACTOR, [CONNECT_TO_ITSELF, "poll()", *lively])
            self.act(self.child.pid, 1)
            self.until_quiet()
            self.act(self.child.pid, 2)
            self.assertFalse(self.shows())
            for number, action in enumerate(lively, 3):
                self.until_quiet()
                if "recv" in action:
                    link.send(bytes(1000))
                self.act(self.child.pid, number)
                self.assertTrue(self.shows(), action)

    def test_a_tracker_is_no_life_unless_it_moves_an_artifact(self):
        report = "link.recv(1); open('f', 'wb').write(bytes(9999)); gpu = open('gpu0', 'w')"
        download = "link.makefile('rb').read(1 << 20)"
        link = self.watch_actor(UNDER_A_TRACKER + ACTOR, [report, download])
        pid = int((self.folder / "pid").read_text())
        with mock.patch.object(life, "_runnable_threads", return_value=set()):
            self.until_quiet()
            link.send(b"x")
            self.act(pid, 1)
            with mock.patch.object(life, "NVIDIA_DEVICES", (str(self.folder / "gpu"),)):
                self.assertFalse(self.shows(is_gpu_measured=False))
            os.kill(pid, signal.SIGUSR1)
            link.sendall(bytes(1 << 20))
            self.until((self.folder / "2").exists)
            self.assertTrue(self.shows())

    def test_a_gpu_that_is_held_and_not_measured_is_life(self):
        self.watch("import time; time.sleep(600)")
        self.until(lambda: not self.shows(is_gpu_measured=False))
        meter = usage.Meter(
            Subject(self.child.pid, ".", [], {"CUDA_VISIBLE_DEVICES": ""}), self.family, False
        )
        self.until(lambda: meter.measure(None)["quiet_seconds"] or time.sleep(0.1))
        with mock.patch.object(self.family, "open_files", return_value={1: {"": "/dev/nvidia0"}}):
            self.until_quiet()
            for _ in range(2):
                time.sleep(0.1)
                self.assertEqual(meter.measure(None)["quiet_seconds"], 0)

    def test_what_a_worker_allocated_before_it_was_seen_is_not_taken_for_inherited(self):
        self.watch(
            "import os, time; pid = os.fork(); own = b'x' * (50 << 20)\n"
            "os.mkdir('parent' if pid else 'worker'); time.sleep(600)"
        )
        self.until(lambda: len(list(self.folder.iterdir())) == 2)
        meter = usage.Meter(self.subject, self.family, False)
        self.addCleanup(meter.close)
        for _ in range(2):
            self.assertGreater(meter.measure(None)["memory_bytes"], 100 << 20)

    def test_a_busy_gpu_keeps_alive_only_a_run_that_could_be_using_it(self):
        self.watch("import time; time.sleep(600)")
        with mock.patch.object(life, "NVIDIA_CONTROL", os.devnull):
            self.until(lambda: not self.shows(gpu=True))
            held = {1: {"": "/dev/nvidia0"}}
            with mock.patch.object(self.family, "open_files", return_value=held):
                self.assertTrue(self.shows(gpu=True) and self.shows(gpu=True))
        self.until_quiet()
        with mock.patch.object(life, "NVIDIA_CONTROL", str(self.folder / "absent")):
            self.assertTrue(self.shows(gpu=True))

    def test_a_process_that_is_starved_of_cpu_is_alive_and_one_that_polls_is_not(self):
        self.watch("import time\nwhile True: time.sleep(0.01)")
        self.until_quiet()
        self.watch("import os; os.mkdir('ready')\nwhile True: pass")
        self.until((self.folder / "ready").exists)
        self.until(lambda: all(self.shows() for _ in range(20)))


class GpuTest(unittest.TestCase):
    def take(self, visible, *lines):
        with mock.patch.object(gpu_watch.shutil, "which", return_value="nvidia-smi"):
            watch = gpu_watch.GpuWatch(visible)
        with mock.patch.multiple(watch, _lines=lambda: lines, _start=mock.DEFAULT):
            figures = [tuple(gpu.values()) for gpu in watch.take(0)]
        return figures, watch.may_be_working

    def test_readings_are_averaged_for_the_gpus_that_the_run_can_see(self):
        lines = ["0, GPU-aa11, 0, 1, 8", "1, GPU-bb22, 90, 5, 8", "0, GPU-aa11, 0, 1, 8"]
        lines.append("1, GPU-bb22, 0, 2, 8")
        idle, busy = (0, 1 << 20, 8 << 20), (45, 5 << 20, 8 << 20)
        self.assertEqual(self.take(None, *lines), ([idle, busy], True))
        self.assertEqual(self.take("GPU-bb,0", *lines), ([busy, idle], True))
        self.assertEqual(self.take("0,7,1", *lines), ([idle], False))
        self.assertEqual(self.take("", *lines), ([], False))

    def test_a_gpu_that_is_not_measured_may_be_working_and_an_absent_one_is_not(self):
        withheld = "0, GPU-aa11, [N/A], [Not Supported], 8"
        self.assertEqual(self.take("MIG-cc33", withheld), ([(None, None, 8 << 20)], True))
        self.assertEqual(self.take(None), ([], True))
        mismatch = "Failed to initialize NVML: Driver/library version mismatch"
        self.assertEqual(self.take(None, mismatch), ([], True))
        self.assertEqual(self.take(None, "No devices were found"), ([], False))


class SampleFileTest(FolderCase):
    def setUp(self):
        super().setUp()
        self.record = Run(str(self.folder), "r")
        self.record.create({}, "keeper")
        self.journal = Journal(self.record, 1000, [])
        self.addCleanup(self.journal.close)
        self.subject = Subject(os.getpid(), str(self.folder), [], {})

    def lines(self):
        return Path(self.record.path("samples")).read_bytes().splitlines()

    def test_a_line_that_a_full_disk_cut_is_finished_before_any_other(self):
        log, write, room = sample_log.SampleLog(self.journal), os.write, [10]

        def write_to_a_full_disk(file, content):
            if not room:
                raise OSError(errno.ENOSPC, "full")
            return write(file, content[: room.pop()])

        with mock.patch.object(os, "write", write_to_a_full_disk):
            log.write({"quiet_seconds": 1}, [], is_last=False)
            log.write({"quiet_seconds": 2}, [], is_last=False)
        log.close()
        log.write({"quiet_seconds": 3}, [], is_last=False)
        usages = [json.loads(line).get("usage") for line in self.lines()]
        self.assertEqual(usages, [{"quiet_seconds": 1}, None])

    def test_lines_are_bounded_and_grow_sparse_past_the_limit_or_on_a_short_disk(self):
        for is_disk_short, most in ((False, 2 << 20), (True, 1 << 20)):
            log = sample_log.SampleLog(self.journal)
            taker = recording.Recording(self.subject, log, None, lambda: None)
            with mock.patch.object(journal_space, "exceeds", return_value=is_disk_short):
                for _ in range(10):
                    for step in range(25_000):
                        taker._points.add(".", "loss", step, 1)
                    taker._write(None, is_last=False)
            log.close()
            self.assertLess(max(map(len, self.lines())), 256_000)
            self.assertLess(sum(map(len, self.lines())), most)
            os.remove(self.record.path("samples"))

    def test_sparse_samples_are_under_a_minute_apart_at_the_slowest_pace(self):
        log, taken = sample_log.SampleLog(self.journal), []
        for now in range(0, 300, int(recording.LONGEST_PAUSE_SECONDS)):
            with mock.patch.object(sample_log, "time", mock.Mock(monotonic=lambda now=now: now)):
                if log.takes_a_sparse_sample():
                    taken.append(now)
        self.assertLess(max(later - earlier for earlier, later in zip(taken, taken[1:])), 60)

    def test_a_hung_file_system_holds_up_neither_this_run_nor_the_next(self):
        known, hangs, is_back = sampler.KnownLogs(), threading.Event(), threading.Event()
        self.addCleanup(is_back.set)

        def hang(*_):
            hangs.set()
            is_back.wait()
            raise OSError

        first = sampler.Sampler(self.journal, self.subject, known)
        with mock.patch.object(search.LogSearch, "glance", hang):
            with mock.patch.object(sampler, "PATIENCE", 2):
                first.finish(may_have_written=True)
            self.until(hangs.is_set)
        self.assertFalse(os.path.exists(self.record.path("samples")))
        second = sampler.Sampler(self.journal, self.subject, known)
        self.until(lambda: second.tick() and os.path.exists(self.record.path("samples")))
        second.finish(may_have_written=True)
        self.assertEqual(json.loads(self.lines()[0])["usage"]["quiet_seconds"], 0)
