"""Answers an editor's requests. A move has a thread of its own, so that it can be paused."""

import os
import re
import threading
import traceback
from functools import cached_property

from tirx.dap import console
from tirx.dap.connection import Connection, Json
from tirx.dap.launching import Launched, launched
from tirx.dap.stacks import Stacks, thread_id
from tirx.debugger.breakpoints import Breakpoint
from tirx.debugger.expressions import evaluate, parse
from tirx.debugger.session import Move, Session
from tirx.debugger.watches import Watch
from tirx.diagnostics import TirxError, error
from tirx.diagnostics.source import display_path
from tirx.ir.traversal import deep_recursion
from tirx.view.channel import answered
from tirx.view.debugger_page import Inspector, status_of

_SUPPORTS = """ConfigurationDoneRequest ConditionalBreakpoints LogPoints DataBreakpoints StepBack
    EvaluateForHovers ExceptionInfoRequest""".split()


class Adapter:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._first_line = self._first_column = 1
        self._launch: Json = {}
        self._launched: Launched | None = None
        self._inspector: Inspector | None = None
        self._stacks: Stacks | None = None  # while it is stopped
        self._is_configured = False
        self._wanted: dict[str, list[Json]] = {}  # the breakpoints of each file
        self._breakpoint_ids: dict[tuple[str, int], int] = {}
        self._watches: list[Watch] = []  # by their `dataId`
        self._typed_watches: list[Watch] = []
        self._after: Move | None = None  # what follows the response

    def serve(self) -> None:
        for request in self._connection.requests():
            name = re.sub(r"(?=[A-Z])|/", "_", request["command"]).lower()
            try:
                with deep_recursion():
                    if (handler := getattr(self, f"on_{name}", None)) is None:
                        raise error("not-supported", f"`{request['command']}` is not supported")
                    self._connection.respond(request, handler(request.get("arguments") or {}))
            except Exception as problem:
                self._connection.respond(request, problem=self._explained(problem))
            if request["command"] == "initialize":
                self._connection.event("initialized")
            elif request["command"] == "disconnect":
                return
            if move := self._after:
                if request["command"] in ("evaluate", "tirx/view"):  # no move was asked for
                    chosen = thread_id(self.session.pause.thread)
                    self._connection.event("continued", threadId=chosen, allThreadsContinued=True)
                self._after = self._stacks = None
                threading.Thread(target=self._carry_out, args=(move,), daemon=True).start()

    def _explained(self, problem: Exception) -> str:
        if isinstance(problem, TirxError):
            first = problem.diagnostics[0]
            if first.loc and self._inspector is None:  # the file does not build
                return f"{display_path(first.loc.path)}:{first.line}: {first.sentence}"
            return first.sentence
        if isinstance(problem, KeyError | TypeError | ValueError | OSError):
            return f"the request cannot be carried out: {type(problem).__name__}: {problem}"
        traceback.print_exc()
        return f"an internal error: {type(problem).__name__}: {problem}"

    @property
    def inspector(self) -> Inspector:
        if self._inspector is None:
            raise error("bad-usage", "nothing has been launched")
        return self._inspector

    @property
    def session(self) -> Session:
        return self.inspector.session

    @property
    def stacks(self) -> Stacks:
        if self._stacks is None:
            raise error("bad-usage", "the kernel is not stopped")
        return self._stacks

    def on_initialize(self, arguments: Json) -> Json:
        self._first_line = int(arguments.get("linesStartAt1", True))
        self._first_column = int(arguments.get("columnsStartAt1", True))
        return {f"supports{each}": True for each in _SUPPORTS}

    def on_launch(self, arguments: Json) -> None:
        if self._inspector:
            raise error("bad-usage", "a kernel has been launched already")
        try:
            self._launched = made = launched(arguments)
            replay, limit = made.compilation.replay(made.sample.args), arguments.get("maxSteps")
            session = Session(
                replay, self._connection.output, made.surroundings, limit and int(limit)
            )
        except TirxError as problem:
            self._connection.output(f"{problem}\n", "stderr")
            raise
        self._launch, self._inspector = arguments, Inspector(made.compilation, session)
        session.stops_at_findings = not arguments.get("noDebug")
        about = f"Simulating `{made.compilation.name}`. Inputs: {made.sample.origin}."
        about += " It runs as PTX, so it has few variables." * replay.runs_ptx
        self._connection.output(f"{about} Type `help` for the console's commands.\n")
        for path in self._wanted:
            for each in self._place(path):
                self._connection.event("breakpoint", reason="changed", breakpoint=each)
        self._start()

    def on_configuration_done(self, arguments: Json) -> None:
        self._is_configured = True
        self._start()

    def _start(self) -> None:
        if self._is_configured and self._inspector and not self._stacks:
            self._after = (
                Session.to_first_line if self._launch.get("stopOnEntry") else Session.resume
            )

    def on_disconnect(self, arguments: Json) -> None:
        pass

    def on_set_breakpoints(self, arguments: Json) -> Json:
        self._wanted[path := arguments["source"].get("path", "")] = (
            arguments.get("breakpoints") or []
        )
        return {"breakpoints": self._place(path)}

    def _place(self, path: str) -> list[Json]:
        """A file's breakpoints, as the editor is told of them."""
        known = self._inspector.sources.places if self._inspector else ()
        same = (each for each in dict(known) if os.path.realpath(each) == os.path.realpath(path))
        own, placed, answers = next(same, None), {}, []
        for wanted in self._wanted[path]:
            line = wanted["line"] + 1 - self._first_line
            number = self._breakpoint_ids.setdefault((path, line), len(self._breakpoint_ids) + 1)
            answers.append(answer := {"id": number, "verified": False, "line": wanted["line"]})
            try:
                if own is None:
                    raise error("bad-call", "the kernel has no code from this file")
                if wanted.get("hitCondition"):
                    raise error(
                        "not-supported", "threads have no one count of hits: use a condition"
                    )
                if (at := self.session.symbols.line_for(own, line)) in placed:
                    raise error("bad-call", f"this leads to line {at[1]}, which has a breakpoint")
                placed[at] = Breakpoint.at(
                    at, wanted.get("condition") or "", wanted.get("logMessage") or ""
                )
                answer |= {"verified": True, "line": at[1] - 1 + self._first_line}
            except TirxError as problem:
                answer["message"] = problem.diagnostics[0].sentence
                if problem.diagnostics[0].code != "bad-call":
                    self._connection.output(f"The breakpoint on line {line}: {answer['message']}\n")
        if own and not self._launch.get("noDebug"):
            others = {at: each for at, each in self.session.breakpoints.items() if at[0] != own}
            self.session.breakpoints = others | placed
        return answers

    def on_set_exception_breakpoints(self, arguments: Json) -> None:
        """A finding always stops the run."""

    def on_data_breakpoint_info(self, arguments: Json) -> Json:
        name, stacks = arguments["name"], self.stacks
        try:
            value = stacks.value_named(arguments.get("variablesReference", 0), name)
            watch = Watch.on(value or evaluate(parse(name), stacks.frame(arguments.get("frameId"))))
        except TirxError as problem:
            return {"dataId": None, "description": problem.diagnostics[0].sentence}
        self._watches.append(watch)
        about = {"description": watch.value.name, "accessTypes": ["write"], "canPersist": False}
        return {"dataId": str(len(self._watches) - 1), **about}

    def on_set_data_breakpoints(self, arguments: Json) -> Json:
        known = {str(at): each for at, each in enumerate(self._watches)}
        chosen, answers = [], []
        for wanted in arguments["breakpoints"]:
            is_plain = not (wanted.get("condition") or wanted.get("hitCondition"))
            is_good = (
                is_plain
                and wanted["dataId"] in known
                and wanted.get("accessType") in (None, "write")
            )
            chosen += [known[wanted["dataId"]]] if is_good else []
            reason = (
                {}
                if is_good
                else {"message": "only a plain break on a write in this run is possible"}
            )
            answers.append({"verified": is_good, **reason})
        if self._inspector:
            self.session.watches[:] = [*chosen, *self._typed_watches]
        return {"breakpoints": answers}

    def _move(self, arguments: Json, move: Move) -> Json:
        thread = arguments.get("threadId", thread_id(self.stacks.scene.pause.thread)) - 1
        is_other = thread != self.stacks.scene.pause.thread and thread in self.session.pause.batch
        self._after = (lambda it: (it.choose(thread), move(it))) if is_other else move
        return {"allThreadsContinued": True}

    def on_continue(self, arguments: Json) -> Json:
        return self._move(arguments, Session.resume)

    def on_next(self, arguments: Json) -> Json:
        return self._move(arguments, lambda session: session.step("over"))

    def on_step_in(self, arguments: Json) -> Json:
        return self._move(arguments, lambda session: session.step("in"))

    def on_step_out(self, arguments: Json) -> Json:
        return self._move(arguments, lambda session: session.step("out"))

    def on_step_back(self, arguments: Json) -> Json:
        return self._move(arguments, Session.step_back)

    def on_reverse_continue(self, arguments: Json) -> Json:
        return self._move(arguments, Session.reverse)

    def on_pause(self, arguments: Json) -> None:
        self.session.interrupt()

    def _carry_out(self, move: Move) -> None:
        session, was_over, before = self.session, self.session.is_over, self.session.pause
        try:
            move(session)
            self.inspector.forget()
            if not session.is_over:
                has_moved = session.pause.order != before.order
                self._stopped(session.pause.reason if has_moved else "goto", status_of(session))
            elif was_over or not (wrong := self._report_end()) or self._launch.get("noDebug"):
                self._end(int(bool(session.outcome()[0] or self._mismatches)))
            else:  # so that the user can ask why
                self._stopped("exception", f"The run has ended, and {wrong}.")
        except Exception as problem:
            text = str(problem) if isinstance(problem, TirxError) else self._explained(problem)
            self._connection.output(f"{text}\n", "stderr")
            self._end(1)

    def _stopped(self, reason: str, text: str) -> None:
        scene, brief = self.session.scene, {}
        if reason == "exception":
            finding = scene.pause.finding
            brief = {"description": finding.code if finding else "wrong result"}
            self._connection.output(f"{finding}\n" if finding else "", "stderr")
        elif reason == "data breakpoint":
            self._connection.output(f"{text}\n")
        self._stacks = Stacks(scene, self._first_line, self._first_column)
        self._connection.event(
            "stopped",
            reason=reason,
            **brief,
            text=scene.pause.text or text,
            threadId=thread_id(scene.pause.thread),
            allThreadsStopped=True,
        )

    def _end(self, status: int) -> None:
        self._connection.event("exited", exitCode=status)
        self._connection.event("terminated")

    @cached_property
    def _mismatches(self) -> list[str]:
        """Asked for once the run is over, and it always ends the same."""
        assert self._launched
        return self._launched.mismatches(self.session)

    def _report_end(self) -> str:
        """What is wrong with the result, if no finding has said so."""
        findings, wrong = self.session.outcome()[0], self._mismatches
        if self._launch.get("noDebug"):
            self._connection.output("".join(f"{each}\n" for each in findings), "stderr")
        self._connection.output("\n".join([status_of(self.session), *wrong, ""]))
        return "" if findings else next(iter(wrong), "")

    def on_threads(self, arguments: Json) -> Json:
        stacks = self._stacks
        return {"threads": stacks.threads() if stacks else [{"id": 1, "name": "the kernel"}]}

    def on_stack_trace(self, arguments: Json) -> Json:
        frames, first = (
            self.stacks.stack(arguments["threadId"] - 1),
            arguments.get("startFrame") or 0,
        )
        last = first + (arguments.get("levels") or len(frames))
        return {"stackFrames": frames[first:last], "totalFrames": len(frames)}

    def on_scopes(self, arguments: Json) -> Json:
        return {"scopes": self.stacks.scopes(arguments["frameId"])}

    def on_variables(self, arguments: Json) -> Json:
        return {"variables": self.stacks.variables(arguments["variablesReference"])}

    def on_exception_info(self, arguments: Json) -> Json:
        if (finding := self.stacks.scene.pause.finding) is None:
            wrong = "\n".join(self._mismatches) if self.session.is_over else ""
            advice = "Type `why` and an element in the debug console to see where it came from."
            return {
                "exceptionId": "wrong-result",
                "description": f"{wrong}\n{advice}",
                "breakMode": "always",
            }
        places = (f"line {each.loc.line}: {each.message}" for each in finding.related)
        text = "\n".join(filter(None, (finding.message, *places, finding.help)))
        return {"exceptionId": finding.code, "description": text, "breakMode": "always"}

    def on_evaluate(self, arguments: Json) -> Json:
        text, stacks = arguments["expression"].strip(), self.stacks
        if arguments.get("context") == "repl" and (done := console.command(text, stacks.scene)):
            said, self._after = done
            return {"result": said, "variablesReference": 0}
        frame = stacks.frame(arguments.get("frameId"))
        item = console.inspected(text, frame, self.inspector, self._watch)
        return {"result": item.text, **stacks.details(item)}

    def _watch(self, watch: Watch) -> None:
        self._typed_watches.append(watch)
        self.session.watches.append(watch)

    def on_tirx_view(self, question: Json) -> Json:
        """For our extension's panel, which draws what a notebook does."""
        before = self.stacks.scene.pause
        answer = answered(self.inspector, question)
        if (self.session.pause.order, self.session.pause.thread) != (before.order, before.thread):
            self._after = lambda session: None  # the editor is told that another thread is chosen
        return answer | {"sourceLines": self.inspector.sources.places}
