// A stopped run, in a notebook or beside VS Code's own debugger. Python does all that is asked.

/** @import {Paused} from "./dom.js" */
/** @import {Ask} from "./hosts.js" */
/** @import {Act} from "./machine.js" */
import { scroller, sourceLine, widthOf } from "./code.js";
import { chooser, make, prose, whenEntered } from "./dom.js";
import { followTheme, mount, notebookAsk, reasonOf } from "./hosts.js";
import { action, mbarriersView, valueView, variablesView, warpsView } from "./machine.js";
import { noteBox } from "./notes.js";

const MOVES = [
  ["resume", "Continue", "To a breakpoint, a watched write, a finding or the end"],
  ["step", "Step", "To this thread's next line"],
  ["step_in", "In", "Into a helper"],
  ["step_out", "Out", "Out of this helper"],
  ["step_back", "Back", "To this thread's last line"],
  ["reverse", "Reverse", "Back to the last breakpoint, watched write or finding"],
  ["restart", "Restart", "Back to the first line"],
];
const NO_KERNEL =
  "This needs the debugger running in JupyterLab. Elsewhere, call its methods in a cell.";

/** @typedef {{tab?: string, top?: number, edited?: number, printed?: string, draft?: string}} Look */

/** @param {Paused} data @param {Act} act */
function threadChooser({ chosen }, act) {
  const boxes = (chosen ?? []).map((value) =>
    Object.assign(make("input", "number"), { type: "number", min: "0", value: String(value) }),
  );
  return boxes.map((box, at) => {
    whenEntered(box, () => {
      const [block, warp, lane] = boxes.map((each) => Math.trunc(Number(each.value)));
      act({ do: "choose", block, warp, lane });
    });
    return make("label", "quiet", `${["block", "warp", "lane"][at]} `, box);
  });
}

/** @param {Paused} data @param {Look} look @param {Act} act */
function breakpointBar({ breakpoints, places }, look, act) {
  const breakpoint = breakpoints.find(({ row }) => row === look.edited);
  if (!breakpoint) return null;
  const { row, problem } = breakpoint;
  const [condition, log] = [make("input", "expression"), make("input", "expression")];
  Object.assign(condition, { value: breakpoint.condition, placeholder: "Stop only if…" });
  Object.assign(log, { value: breakpoint.log, placeholder: "Or log, as in x = {x}" });
  [condition.ariaLabel, log.ariaLabel] = ["Condition", "Log message"];
  for (const box of [condition, log])
    whenEntered(box, () => act({ do: "break", row, condition: condition.value, log: log.value }));
  const remove = action("Remove", () => act({ do: "unbreak", row }));
  const said = problem && make("span", "bad", ...prose(problem));
  return make("div", "caption", `Line ${places[row][1]}`, condition, log, remove, said);
}

/** @param {Paused} data @param {Look} look @param {Act} act */
function sourcePane(data, look, act) {
  const here = data.isOver ? null : data.frames[data.depth]?.row;
  /** @param {number} row */
  const draw = (row) => {
    const line = sourceLine(data, data, row);
    const breakpoint = data.breakpoints.find((each) => each.row === row);
    const dot = make("button", "dot", breakpoint ? (breakpoint.log ? "◆" : "●") : "");
    dot.ariaLabel = `Breakpoint on line ${data.places[row][1]}`;
    dot.onclick = () => {
      const isRemoved = breakpoint && look.edited === row;
      look.edited = row;
      act(breakpoint && !isRemoved ? {} : { do: isRemoved ? "unbreak" : "break", row });
    };
    const others = data.warps.filter((warp) => warp.row === row && !warp.isChosen).length;
    line.classList.toggle("current", row === here);
    line.prepend(dot);
    if (others)
      line.append(make("span", "remark quiet", `${others} other${others > 1 ? "s" : ""}`));
    return line;
  };
  const list = scroller(data.places.length, draw, widthOf(data, data.source));
  requestAnimationFrame(() => {
    list.element.scrollTop = look.top ?? 0;
    if (typeof here === "number" && look.edited === undefined) list.reveal(here);
    list.element.onscroll = () => (look.top = list.element.scrollTop);
  });
  const element = make("section", "pane", list.element, breakpointBar(data, look, act));
  return { element, reveal: list.reveal };
}

/**
 * @param {HTMLElement} host
 * @param {Paused} data
 * @param {{ask?: Ask, look?: Look, onJump?: (row: number) => void}} options With `onJump`, an
 *   editor shows the source and moves the run.
 */
export function renderDebugger(host, data, options = {}) {
  const { ask = notebookAsk(host, data.channel, NO_KERNEL), look = {}, onJump } = options;
  const [root, status, side] = [
    make("div", "explorer debugger"),
    make("footer", ""),
    make("div", "run"),
  ];
  /** @type {Act} */
  const act = async (question) => {
    if (root.ariaBusy) return;
    root.ariaBusy = "true";
    status.replaceChildren("Running…");
    try {
      const answer = await ask(question);
      look.printed = answer.printed;
      if (answer.shown?.expression !== data.shown?.expression) look.draft = undefined;
      renderDebugger(host, answer, { ask, look, onJump });
    } catch (problem) {
      root.ariaBusy = null;
      status.replaceChildren(make("span", "bad", ...prose(reasonOf(problem))));
    }
  };
  /** @param {string} move */
  const moving = (move) => () => ((look.edited = undefined), act({ do: move }));

  /** @type {Record<string, () => (HTMLElement | false)[]>} */
  const views = {
    Variables: () => variablesView(data, act),
    Warps: () => warpsView(data, act),
    mbarriers: () => mbarriersView(data),
  };
  const isStuck = data.findings.some(({ code }) => code === "deadlock");
  const first = look.tab ?? (isStuck || onJump ? "Warps" : "Variables");
  const tabs = chooser("tabs", Object.keys(views), first, (title) => {
    if (side.isConnected) look.tab = title;
    side.replaceChildren(...views[title]().filter((each) => each !== false));
  });
  const source = onJump ? null : sourcePane(data, look, act);
  const moves = onJump ? [] : MOVES.map(([move, text, title]) => action(text, moving(move), title));
  if (data.isRace && !onJump) moves.push(action("Other side", moving("other_side")));
  status.append(make("span", "", ...prose(data.status)));
  followTheme(root);
  root.append(
    make(
      "header",
      "",
      make("h2", "", data.name),
      make("nav", "moves", ...moves),
      ...threadChooser(data, act),
    ),
    ...data.findings.slice(0, 2).map(noteBox),
    make(
      "div",
      "panes",
      source?.element,
      make("section", "pane state", tabs.element, make("div", "scroll", side)),
    ),
    valueView(data, act, ask, look),
    ...(look.printed ? [make("pre", "printed", look.printed)] : []),
    status,
  );
  root.onclick = ({ target }) => {
    const row = target instanceof Element && target.closest("[data-row]")?.getAttribute("data-row");
    if (row) (onJump ?? source?.reveal)?.(Number(row));
  };
  mount(host, data.css, root);
}
