"""The properties that both readers of scalars must have on any input.

scripts/fuzz-scalars runs this file under atheris, and test_scalars.py checks a seeded slice.
"""

import os
import struct
import sys
import tempfile
from contextlib import suppress

TARGETS = ("events", "csv")


def read_all(reader, path, budget=10**9, since=0.0):
    """Reads until the reader has nothing more. Values are given as `repr`, since NaN != NaN."""
    points = []

    def add(name, step, value):
        struct.pack("<qd", step, value)
        name.encode()
        points.append([name, step, repr(value)])

    file = os.open(path, os.O_RDONLY)
    try:
        for _ in range(os.fstat(file).st_size + 2):
            if reader.read(file, since, budget, add) < budget:
                return points
    finally:
        os.close(file)
    raise AssertionError("the reader never finishes")


def check(target, data, folder):
    """A file gives the same points whether it is read whole, or in small parts as it grows.

    The first byte says where the file is cut. The second says whether each part of an event file
    between two 0xFE bytes gets valid checksums, which no fuzzer could find by itself.
    """
    from colab_mcp_agent.sampling import event_file
    from colab_mcp_agent.sampling.event_file import EventFile
    from colab_mcp_agent.sampling.lightning_csv import LightningCsv
    from event_writer import record

    cut, is_framed = data[:2].ljust(2, b"\0")
    content, path = data[2:], os.path.join(folder, "log")
    if target == "events" and is_framed:
        with suppress(IndexError, ValueError, struct.error):
            if usual := event_file._usual_event(content):
                assert repr(usual) == repr(event_file._any_event(content)), data
        content = b"".join(map(record, content.split(b"\xfe")))
    growing, whole = (EventFile() if target == "events" else LightningCsv(path) for _ in range(2))

    def write(content):
        with open(os.open(path, os.O_WRONLY | os.O_CREAT), "wb") as file:
            file.write(content)
            file.truncate()

    middle = len(content) * cut // 256
    write(content[:middle])
    points = read_all(growing, path, budget=1)
    write(content)
    points += read_all(growing, path, budget=2)
    assert points == read_all(whole, path), data
    assert read_all(whole, path) == [], data
    # A file that is cut short or replaced raises nothing.
    for other in (content[:middle], content[middle:], content):
        write(other)
        read_all(growing, path, budget=3)


def seeds(target):
    """Inputs made from the real libraries' files."""
    folder = os.path.join(os.path.dirname(__file__), "scalar_logs")
    for name in sorted(os.listdir(folder)):
        if name.endswith("." + target):
            with open(os.path.join(folder, name), "rb") as file:
                content = file.read()
            yield b"\x80\0" + content
            while target == "events" and content:
                (length,) = struct.unpack_from("<Q", content)
                yield b"\x80\1" + content[12 : 12 + length]
                content = content[16 + length :]


def main(target, seconds):
    import atheris

    with atheris.instrument_imports(include=["colab_mcp_agent"]):
        import colab_mcp_agent.sampling.event_file
        import colab_mcp_agent.sampling.lightning_csv  # noqa: F401

    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(seeds(target)):
            with open(os.path.join(corpus, str(number)), "wb") as file:
                file.write(seed)
        limits = [f"-max_total_time={seconds}", "-timeout=20", "-rss_limit_mb=512", "-max_len=2048"]
        atheris.Setup([sys.argv[0], corpus, *limits], lambda data: check(target, data, folder))
        atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
