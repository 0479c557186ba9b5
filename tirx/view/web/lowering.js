// The rail of stages, and what each one changed.

/** @import {Data, Listing, Note, Program, State} from "./dom.js" */
/** @import {Linker} from "./code.js" */
import { diffView, textOf } from "./code.js";
import { common } from "./diff.js";
import { chooser, make, menu, prose, some } from "./dom.js";
import { noteBox } from "./notes.js";

const BUILDER = "The Python that the definition is transpiled to. Running it builds the IR.";

/**
 * @typedef {{name: string, summary: string, ms: number, remarks: Note[], listing: Listing,
 *   before: Listing, added: number, removed: number, isPass: boolean}} Stage
 * @param {Program} program
 * @returns {Stage[]}
 */
export function stagesOf({ builder, steps }) {
  /** @type {Stage[]} */
  const stages = [];
  for (const step of steps) {
    const before = stages.at(-1)?.listing ?? /** @type {Listing} */ (step.listing);
    const listing = step.listing ?? before;
    const kept =
      listing === before ? listing.lines.length : common(before.lines, listing.lines).length;
    const [added, removed] = [listing.lines.length - kept, before.lines.length - kept];
    stages.push({ ...step, listing, before, added, removed, isPass: stages.length > 0 });
  }
  const first = { name: "builder", summary: BUILDER, ms: 0, remarks: [], added: 0, removed: 0 };
  return builder
    ? [{ ...first, listing: builder, before: builder, isPass: false }, ...stages]
    : stages;
}

/** @param {State} state @param {() => void} redraw */
export function layoutChooser(state, redraw) {
  const titles = ["Unified", "Split"];
  return chooser("toggle", titles, titles[Number(state.split ?? false)], (title) => {
    const wasSplit = state.split ?? false;
    state.split = title === "Split";
    if (state.split !== wasSplit) redraw();
  }).element;
}

/** @param {Data} data @param {State} state @param {Linker} link */
export function loweringView(data, state, link) {
  const stages = stagesOf(data);
  const [pane, list, search] = [
    make("section", "pane generated"),
    make("nav", ""),
    make("input", ""),
  ];
  [search.type, search.placeholder, search.ariaLabel] = ["search", "Search", "Search the stages"];
  list.role = "tablist";
  let showsAll = false;
  const named = (/** @type {string | undefined} */ name) =>
    stages.find((stage) => stage.name === name);
  let current = named(data.opensAt) ?? named(state.step) ?? named("source") ?? stages[0];

  /** @param {Stage} stage */
  const hits = (stage) =>
    stage.listing.lines.filter((line) => textOf(data, line).includes(search.value)).length;
  /** @param {Stage} stage */
  const isIdle = (stage) => stage.isPass && !(stage.added || stage.removed || stage.remarks.length);
  /** @param {Stage} stage */
  const isListed = (stage) => {
    if (stage === current || (search.value && stage.name.includes(search.value))) return true;
    return (showsAll || !isIdle(stage)) && (!search.value || hits(stage) > 0);
  };

  // The controls are made once, since one that is replaced loses the focus.
  const buttons = stages.map((stage) => {
    const element = make("button", isIdle(stage) ? "quiet" : "");
    [element.role, element.title] = ["tab", stage.summary];
    element.onclick = () => go(stage);
    return element;
  });
  const [more, idle] = [make("button", "more"), stages.filter(isIdle).length];
  more.onclick = () => ((showsAll = !showsAll), drawList());
  list.append(...buttons, ...(idle ? [more] : []));

  /** @param {Stage} stage */
  const label = (stage) => [
    make("span", "name", stage.name),
    stage.remarks.length > 0 ? make("small", "function", "ⓘ") : "",
    search.value && make("small", "found", String(hits(stage))),
    !search.value && stage.added > 0 ? make("small", "good", `+${stage.added}`) : "",
    !search.value && stage.removed > 0 ? make("small", "bad", `−${stage.removed}`) : "",
  ];
  const drawList = () => {
    more.textContent = `${showsAll ? "Hide" : "Show"} ${idle} that changed nothing`;
    stages.forEach((stage, at) => {
      const button = buttons[at];
      [button.hidden, button.ariaSelected] = [!isListed(stage), String(stage === current)];
      button.tabIndex = stage === current ? 0 : -1;
      button.replaceChildren(...label(stage));
    });
  };

  /** @type {[string, string][]} */
  const others = stages
    .filter((s) => s.name !== "builder")
    .map(({ name }) => [name, `against ${name}`]);
  const against = menu("Compare against", [["", "against previous"], ...others], state.base ?? "");
  against.onchange = () => ((state.base = against.value), draw());
  const tools = make(
    "div",
    "tools",
    against,
    layoutChooser(state, () => draw()),
  );
  const [name, timing, summary] = [make("h3", ""), make("span", "quiet"), make("p", "summary")];
  const body = make("div", "pane");
  pane.append(make("div", "caption", name, timing, tools, summary), body);

  const draw = () => {
    drawList();
    const isIr = current.name !== "builder";
    const before = (isIr && named(against.value)?.listing) || current.before;
    const underlined = current === stages.at(-1) ? data.culprits : [];
    const diff = diffView(data, before, current.listing, {
      split: state.split,
      query: search.value,
      underlined,
    });
    link.panes.set(pane, diff.revealFirst);
    const time = `${isIdle(current) ? "no change · " : ""}${current.ms} ms`;
    [name.textContent, timing.textContent] = [current.name, current.isPass ? time : ""];
    tools.hidden = !isIr;
    summary.replaceChildren(...prose(current.summary));
    body.replaceChildren(
      ...current.remarks.slice(0, 3).map(noteBox),
      ...(current.remarks.length > 3
        ? [make("p", "note hint", some(current.remarks.length - 3, "more remark"))]
        : []),
      diff.element,
    );
  };

  /** Scroll the list only; `scrollIntoView` would move the notebook too. */
  const revealCurrent = () => {
    const button = buttons[stages.indexOf(current)];
    const [inner, outer] = [button, list].map((element) => element.getBoundingClientRect());
    list.scrollBy(
      Math.min(inner.left - outer.left, 0) || Math.max(inner.right - outer.right, 0),
      Math.min(inner.top - outer.top, 0) || Math.max(inner.bottom - outer.bottom, 0),
    );
  };

  /** @param {Stage | undefined} stage */
  const go = (stage) => {
    if (!stage) return;
    [current, state.step] = [stage, stage.name];
    draw();
    if (!search.matches(":focus")) buttons[stages.indexOf(stage)].focus({ preventScroll: true });
    revealCurrent();
  };

  search.oninput = draw;
  /** @param {KeyboardEvent} event */
  const onKey = (event) => {
    const [target] = event.composedPath();
    const isTyping = target === search && !event.key.match(/Arrow(Up|Down)/);
    if (isTyping || target === against || event.ctrlKey || event.metaKey || event.altKey) return;
    const move = { ArrowDown: 1, j: 1, ArrowUp: -1, k: -1 }[event.key];
    if (!move && event.key !== "/") return;
    event.preventDefault();
    event.stopPropagation();
    const listed = stages.filter(isListed);
    if (move) go(listed[listed.indexOf(current) + move]);
    else search.focus();
  };
  draw();
  requestAnimationFrame(revealCurrent);
  return { element: make("main", "", make("div", "rail", search, list), pane), onKey };
}
