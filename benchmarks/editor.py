"""Edit to squiggle, beside running the file on the reference; and memory over many edits."""

import statistics
import tempfile
import time
from pathlib import Path

from common import kernel_text, median, python, seconds
from lsp_client import editor


def megabytes(client):
    """A page that several processes share counts once."""
    pids = [client.process.pid, *client.workers()]
    texts = (Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in pids)
    return sum(int(text.partition("Pss:")[2].split()[0]) for text in texts) * 1024 / 1e6


def codes(found):
    return [each["code"] for each in found]


def edit(client, text):
    assert codes(client.edit(text, until=bool)) == ["undefined-name"]


def edit_among(client, count, last, code):
    """The time to a squiggle in the middle one of so many kernels of 50 lines."""
    head, _, body = kernel_text(50, last="LAST").partition("@")
    kernels = [f"@{body}".replace("kernel", f"kernel{n}") for n in range(count)]
    kernels[count // 2] = kernels[count // 2].replace("LAST", last)
    text = head + "\n\n".join(kernels).replace("LAST", "acc")
    time.sleep(0.5)  # until the other file's checks are over
    return seconds(client.edit, text, f"among{count}.py", until=lambda found: code in codes(found))


with tempfile.TemporaryDirectory() as name, editor(Path(name), "--trust") as client:
    for lines in (100, 500):
        (path := Path(name, "theirs.py")).write_text(kernel_text(lines, "tvm_tirx", "oops"))
        assert b"oops" in python(path).stderr
        theirs = median(lambda path=path: python(path))
        times = []
        for number in range(21):
            times.append(seconds(edit, client, kernel_text(lines, last=f"oops{number}")))
            time.sleep(0.1)  # as between two keys
        ours = statistics.median(times)
        print(f"{lines} lines: {ours * 1e3:.0f} ms, against {theirs:.2f} s: {theirs / ours:.0f}x")

    for number in range(1201):
        edit(client, kernel_text(100, last=f"oops{number}"))
        if number % 50 == 0:
            time.sleep(0.5)  # long enough for the deep checks
        if number in (200, 700, 1200):
            print(
                f"after {number} edits, the server and its workers hold {megabytes(client):.0f} MB"
            )

    for count in (1, 100):
        first = edit_among(client, count, "A[i + 1]", "out-of-bounds")
    print(f"opening 100 kernels: {first:.1f} s")
    for last, code in (("oops{}", "undefined-name"), ("A[i + {}]", "out-of-bounds")):
        edits = (last.format(n) + "\n" * n for n in range(2, 23))  # each moves the later kernels
        pairs = [[edit_among(client, count, each, code) for count in (1, 100)] for each in edits]
        one, many = map(statistics.median, zip(*pairs, strict=True))
        print(f"{code}: {many * 1e3:.0f} ms among 100, {one * 1e3:.0f} ms alone: {many / one:.1f}x")
