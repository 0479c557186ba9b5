"""`tirx dap`, as an editor drives it."""

import pytest

from dap_client import REVERSE, Refused, adapter
from support import ROOT


@pytest.fixture
def client():
    with adapter() as made:
        yield made


@pytest.fixture
def save(tmp_path):
    def write(text, encoding="utf-8", newline=None):
        (path := tmp_path / "é k.py").write_text(text, encoding, newline=newline)
        return path

    return write


def test_breakpoints_frames_variables_and_the_console(client, save):
    breakpoints = [
        {"line": 6, "condition": "value == 69"},
        {"line": 14, "condition": "t == 1", "logMessage": "b is {b}"},
        {"line": 16, "condition": "t =="},
        {"line": 20},
    ]
    assert client.start(save(REVERSE, "utf-8-sig", "\r\n"), *breakpoints)["reason"] == "breakpoint"
    placed = [(each["verified"], each["line"]) for each in client.placed["breakpoints"]]
    assert placed == [(True, 6), (True, 15), (False, 16), (False, 20)]
    assert [(each["name"], each["line"]) for each in client.stack()] == [
        ("put", 6),
        ("reverse", 13),
    ]
    assert (client.values()["at"], client.values(depth=1)["b"]) == ("5", "1")
    assert client.values("Across the warp")["at"].split() == [*map(str, range(32))]
    assert client.children(client.children(client.scope(depth=1))["A"])["[7]"]["value"] == "7"
    with pytest.raises(Refused, match="not defined"):
        client.console("nothing")

    client.move("stepOut")
    about = client.request("dataBreakpointInfo", name="B[70]", frameId=client.stack()[0]["id"])
    client.request("setDataBreakpoints", breakpoints=[{"dataId": about["dataId"]}])
    assert client.move("continue")["text"] == "thread 6 of block 1 has set `B[70]` to 242"
    (tile,) = client.children(client.console("why B[70]")).values()
    assert (tile["name"], *client.children(tile)) == ("tile[57]", "A[121]")
    client.console("block 0 warp 1 lane 2")
    assert client.wait()["threadId"] == 35
    assert client.move("reverseContinue")["reason"] == "breakpoint" and client.lines() == [6, 13]
    client.request("setDataBreakpoints", breakpoints=[])
    assert client.move("continue") == {"exitCode": 0}
    assert all(each in client.output for each in ("loading", "b is 0\nb is 1\n", "no findings"))


def test_a_race_has_both_threads(client, save):
    assert client.start(save(REVERSE.replace("T.cuda.cta_sync()", "pass")))["reason"] == "exception"
    assert client.request("exceptionInfo", threadId=client.thread)["exceptionId"] == "data-race"
    (rival,) = (e for e in client.request("threads")["threads"] if "other side" in e["name"])
    assert (client.lines()[0], client.lines(rival["id"])[0]) == (16, 6)
    client.console("other side")
    assert (client.wait()["threadId"], client.lines()) == (rival["id"], [6, 13])


def test_a_deadlock_has_every_waiter(client, save):
    text = (ROOT / "benchmarks/pipelines/hopper_gemm.py").read_text().replace("% 2 ^ 1", "% 2")
    assert client.start(save(text), kernel="kernel")["description"] == "deadlock"
    names = [each["name"] for each in client.request("threads")["threads"]]
    assert [sum(f"of {name}[0]" in each for each in names) for name in ("full", "empty")] == [8, 1]
    assert client.values("mbarriers")["empty[0]"] == "phase 0, 0 of 8 arrivals, 0 bytes pending"
    assert client.move("continue") == {"exitCode": 1}


def test_a_wrong_result_stops_at_the_end(client, save):
    stop = client.start(save(REVERSE.replace("63 - t]", "62 - t + t // 63]")), line=12)
    assert stop["description"] == "wrong result" and "`B` differs in 126" in stop["text"]
    assert [*client.children(client.console("why B[0]"))] == ["tile[62]"]
    assert client.move("stepBack")["reason"] == "step" and client.lines() == [16]
    assert client.console("lanes t * 2")["result"].startswith("0 2 4 ")
    client.console("watch B[9]")
    assert "`B[9]` to 106" in client.move("continue")["text"]
    assert client.move("continue")["description"] == "wrong result"
    assert client.move("continue") == {"exitCode": 1}


def test_a_long_run_can_be_paused(client, save):
    loop = "for i in range(10**6):\n        B[b * 64 + t] += i"
    client.start(
        save(REVERSE.replace("T.cuda.cta_sync()", loop)), {"line": 16, "condition": "i == 5"}
    )
    client.request("continue", threadId=client.thread)
    client.request("pause", threadId=client.thread)
    assert client.wait()["reason"] == "pause"
    assert int(client.values()["i"]) >= 5


def test_what_cannot_be_launched_says_why(client, save, tmp_path):
    client.request("initialize")
    for launch, says in [
        ({}, "needs `program`"),
        ({"program": str(tmp_path / "none.py")}, "none.py"),
        ({"program": str(save(REVERSE)), "kernel": "revers"}, "did you mean `reverse`"),
    ]:
        with pytest.raises(Refused, match=says):
            client.request("launch", **launch)
    for old, new, says in [
        ("63 - t]", "63 - t", "k.py:16: "),
        ("[63 - t]", "[u]", ":16: `u` is not"),
    ]:
        for launch in ({}, {"line": 12}):
            with pytest.raises(Refused, match=says):
                client.request("launch", program=str(save(REVERSE.replace(old, new))), **launch)
    assert (
        "16 |     B[b * 64 + t] = tile[63 - t\n" in client.output and "_half" not in client.output
    )
    for command in ("stackTrace", "next", "goto"):
        with pytest.raises(Refused):
            client.request(command, threadId=1)
