// The explorer's one web view, for the notebook, the saved page and VS Code. It draws what
// `page.py` gives it and knows nothing of compilers.

/** @import {Data, Program, State} from "./dom.js" */
/** @import {Ask} from "./hosts.js" */
/** @import {Verdict} from "./verdicts.js" */
import { linker } from "./code.js";
import { compareView } from "./compare.js";
import { chooser, make } from "./dom.js";
import { followTheme, mount, notebookAsk } from "./hosts.js";
import { codeView, helpersView } from "./linked.js";
import { loweringView } from "./lowering.js";
import { noteBox, notesAt } from "./notes.js";
import { layoutsView, ofBlock } from "./pictures.js";
import { profileView, runView } from "./results.js";
import { timelineView } from "./timeline.js";
import { checkerVerdict, runVerdict, worstOf } from "./verdicts.js";

const MARKS = { good: "✓", partial: "◐", bad: "✗" };
const SAVED = "That takes a replay, which needs this explorer running in JupyterLab or VS Code.";
const SIDES = ["first", "second"];
/** @type {Record<string, string>} */
const ADVICE = {
  Lowering: "↑ and ↓ step through the passes, and / searches.",
  Code: "Point at a line to light up its counterparts.",
  Timeline: "Point at an event to read it, and click to go to its line.",
  Layouts: "An access is shown as its first warp first made it.",
  Profile:
    "Counted in the simulator. 4 sectors a request is ideal for floats, and 16 for vectors of four.",
};

/** An explorer that replaces another with its key opens where that one was. @param {Data} data */
function rememberedState({ key }) {
  /** @type {{tirxStates?: Record<string, State>}} */
  const holder = /** @type {object} */ (globalThis);
  return key ? ((holder.tirxStates ??= {})[key] ??= {}) : {};
}

/**
 * Draw the explorer in `host`.
 * @param {HTMLElement} host
 * @param {Data} page
 * @param {{state?: State, onJump?: (row: number) => void, ask?: Ask}} options `onJump` is told of
 *   clicks, and `ask` replays the run.
 */
export function render(host, page, options = {}) {
  const {
    state = rememberedState(page),
    onJump,
    ask = notebookAsk(host, page.channel, SAVED),
  } = options;
  const { other } = page;
  const programs = other ? [page, other] : [page];
  const side = other ? (state.side ?? 0) : 0;
  const data = { ...page, ...programs[side] }; // all tabs but Compare are about one of the two
  const { run } = data;
  const [root, holder, status] = [make("div", "explorer"), make("div", "view"), make("footer", "")];
  const link = linker(data, status);
  /** @param {State} changes */
  const reopen = (changes) =>
    render(host, page, { state: Object.assign(state, changes), onJump, ask });
  /** @type {Ask} */
  const askOfSide = (question) => ask({ ...question, side });
  const pictures = run?.pictures?.blocks ? run.pictures : null;

  const lowering = () => {
    const { element, onKey } = loweringView(data, state, link);
    host.onkeydown = onKey; // wherever the focus is in the explorer
    return element;
  };
  /** @type {Record<string, false | null | (() => HTMLElement)>} */
  const views = {
    Compare: other && (() => compareView(page, other, state)),
    Lowering: lowering,
    Code: () => codeView(data, state, link),
    Helpers: data.helpers.length > 0 && (() => helpersView(data)),
    Result: run && (() => runView(run, askOfSide)),
    Profile: run && run.profile.length > 0 && (() => profileView(data, run)),
    Timeline:
      run &&
      pictures &&
      (() => ofBlock(run, askOfSide, (each) => timelineView(data, each.timelines, status))),
    Layouts:
      run && pictures && (() => ofBlock(run, askOfSide, (each) => layoutsView(data, each, state))),
  };
  const titles = Object.keys(views).filter((title) => views[title]);
  const tabs = chooser("tabs", titles, state.tab ?? location.hash.slice(1), (title) => {
    const view = views[(state.tab = title)];
    host.onkeydown = null;
    if (view) holder.replaceChildren(view());
    status.replaceChildren(ADVICE[title] ?? "");
    status.hidden = !ADVICE[title];
  });
  const sides = chooser("toggle", SIDES, SIDES[side], (title) => {
    const tab = state.tab === "Compare" ? "Lowering" : state.tab;
    if (title !== SIDES[side]) reopen({ side: SIDES.indexOf(title), tab });
  });

  /** @param {(program: Program) => Verdict} judge */
  const verdict = (judge) => {
    const worst = worstOf(programs.map(judge));
    const chip = make("button", `chip ${worst.kind}`, `${MARKS[worst.kind]} ${worst.text}`);
    chip.title = worst.title;
    chip.onclick = () =>
      worst.side === side ? tabs.choose(worst.tab) : reopen({ side: worst.side, tab: worst.tab });
    return chip;
  };
  followTheme(root);
  root.append(
    make(
      "header",
      "",
      other && sides.element,
      make("h2", "", data.name),
      make("span", "chip", data.target),
      tabs.element,
      verdict(checkerVerdict),
      programs.some((program) => program.run) && verdict(runVerdict),
    ),
    ...data.problems.slice(0, 2).map(noteBox),
    holder,
    status,
  );

  /** Light up what a row of the source became. @param {number} row */
  const follow = (row) => link.light(data.source.origins[row] ?? 0, null);
  /** @param {number} row */
  const showInCode = (row) => {
    state.panes &&= [...new Set(["Source", ...state.panes])];
    tabs.choose("Code");
    status.replaceChildren(notesAt(data, row)[0]?.message ?? ADVICE.Code);
    host.focus({ preventScroll: true });
    requestAnimationFrame(() => follow(row));
  };
  // A view that appears under a pointer at rest has not been pointed at.
  root.onpointermove = root.onpointerdown = link.point;
  root.onclick = (event) => {
    if (getSelection()?.toString() || !(event.target instanceof Element)) return;
    const lead = event.target.closest("[data-row]")?.getAttribute("data-row");
    const [row] = data.chains[Number(link.lineOf(event)?.dataset.origin ?? 0)];
    if (lead) (onJump ?? showInCode)(Number(lead));
    else if (row !== undefined) onJump?.(row);
  };
  mount(host, data.css, link.style, root);
  return { follow };
}
