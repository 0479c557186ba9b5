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


def edit(client, text):
    assert [found["code"] for found in client.edit(text, until=bool)] == ["undefined-name"]


def edit_among(client, count):
    """The time to each kind of squiggle, in the middle one of so many kernels of 50 lines."""

    def text(last):
        head, _, body = kernel_text(50, last="LAST").partition("@")
        kernels = (
            "@"
            + body.replace("kernel", f"kernel{n}").replace(
                "LAST", last if n == count // 2 else "acc"
            )
            for n in range(count)
        )
        return head + "\n\n".join(kernels)

    def timed(last, code):
        def is_shown(found):
            return code in [each["code"] for each in found]

        time.sleep(0.3)
        return seconds(client.edit, text(last), f"among{count}.py", until=is_shown)

    timed("A[i + 1]", "out-of-bounds")  # which checks all of them once
    return [
        statistics.median(timed(last.format(n) + "\n" * n, code) for n in range(1, 22))
        for last, code in (("oops{}", "undefined-name"), ("A[i + {}]", "out-of-bounds"))
    ]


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

    # Each edit also moves all the kernels after it.
    alone, among = (edit_among(client, count) for count in (1, 100))
    for kind, one, many in zip(("a build error", "an overrun"), alone, among, strict=True):
        print(f"{kind}: {many * 1e3:.0f} ms among 100, {one * 1e3:.0f} ms alone: {many / one:.1f}x")

    for number in range(1201):
        edit(client, kernel_text(100, last=f"oops{number}"))
        if number % 50 == 0:
            time.sleep(0.5)  # long enough for the deep checks
        if number in (200, 700, 1200):
            print(
                f"after {number} edits, the server and its workers hold {megabytes(client):.0f} MB"
            )
