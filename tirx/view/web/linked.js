// Source beside what it became, the helpers of its PTX, and two programs side by side.

/** @import {Data, Helper, Listing, Program, State, Usage} from "./dom.js" */
/** @import {Linker} from "./code.js" */
import { diffView, lineView, scroller, sourceLine, tokens, widthOf } from "./code.js";
import { figure, make, menu, prose, some } from "./dom.js";
import { layoutChooser, stagesOf } from "./lowering.js";

/** @param {Usage} usage */
function usageFigures({ kernel, registers, shared_bytes, spilled_bytes, occupancy }) {
  const room =
    occupancy &&
    figure("occupancy", `${Math.round((100 * occupancy.warps) / occupancy.most_warps)}%`);
  if (room)
    room.title = `${some(occupancy.blocks, "block")} fit a multiprocessor, limited by ${occupancy.limit}`;
  const spills = figure("spilled", `${spilled_bytes} B`);
  spills.classList.toggle("bad", spilled_bytes > 0);
  const figures = make(
    "span",
    "figures",
    figure("registers", String(registers)),
    figure("shared", `${shared_bytes} B`),
    spills,
    room,
  );
  figures.title = kernel;
  return figures;
}

/** A source line, with the checker's findings in its gutter. @param {Data} data @param {number} row */
function annotatedLine(data, row) {
  const line = sourceLine(data, data, row);
  const notes = [...data.problems, ...data.findings].filter((note) => note.row === row);
  const worst = notes.find((note) => note.severity === "error") ?? notes[0];
  if (worst) {
    const mark = make("span", `mark ${worst.severity}`, "●");
    mark.title = notes.map((note) => `${note.code}: ${note.message}`).join("\n");
    line.prepend(mark);
    line.append(make("span", `remark ${worst.severity}`, worst.code));
  }
  return line;
}

/** @param {Data} data @param {State} state @param {Linker} link */
export function codeView(data, state, link) {
  const lowered = {
    .../** @type {Listing} */ (data.steps.findLast((step) => step.listing)?.listing),
    title: "IR",
  };
  const listings = [data.source, lowered, ...data.code];
  const [grid, toggles] = [make("div", "panes"), make("nav", "toggle")];
  const usual = ["Source", ...(data.code.length ? ["CUDA", "PTX", "C"] : ["IR"])];

  /** @param {Listing} listing */
  const pane = (listing) => {
    const isSource = listing === data.source;
    /** @param {number} row */
    const draw = (row) => (isSource ? annotatedLine(data, row) : lineView(data, listing, row));
    const list = scroller(listing.lines.length, draw, widthOf(data, listing));
    const about = isSource ? data.files[0] : some(listing.lines.length, "line");
    const element = make(
      "section",
      `pane ${isSource ? "source" : `generated ${listing.title.toLowerCase()}`}`,
      make("div", "caption", make("h3", "", listing.title), make("span", "quiet", about)),
      list.element,
    );
    // Generated code opens at the user's own, which may follow a long preamble.
    const first = isSource ? 0 : listing.origins.findIndex(Boolean);
    if (first > 0) requestAnimationFrame(() => list.reveal(first));
    link.panes.set(element, (isLit) => {
      const row = listing.origins.findIndex(isLit);
      if (row >= 0) list.reveal(row);
    });
    return element;
  };

  const draw = () => {
    const shown = listings.filter(({ title }) => (state.panes ?? usual).includes(title));
    // Source, IR and C have long lines and share a column; assembly gets narrow ones of its own.
    const narrow = shown.filter(({ title }) => ["PTX", "SASS"].includes(title));
    const wide = shown.filter((listing) => !narrow.includes(listing));
    const columns = narrow.length ? [wide, narrow] : [wide.slice(0, -1), wide.slice(-1)];
    grid.replaceChildren(
      ...columns.flatMap((column) =>
        column.length
          ? [make("div", column === narrow ? "column narrow" : "column", ...column.map(pane))]
          : [],
      ),
    );
    toggles.replaceChildren(
      ...listings.map((listing) => {
        const button = make("button", "", listing.title);
        button.ariaPressed = String(shown.includes(listing));
        button.onclick = () => {
          const kept = listings.filter((other) => shown.includes(other) !== (other === listing));
          if (kept.length) state.panes = kept.map(({ title }) => title);
          draw();
        };
        return button;
      }),
    );
  };
  draw();
  return make(
    "main",
    "stacked",
    make("div", "bar", toggles, ...data.resources.map(usageFigures)),
    grid,
  );
}

/** @param {[string, string][]} rows */
const definitions = (rows) =>
  make(
    "dl",
    "",
    ...rows.flatMap(([term, text]) => [
      make("dt", "", make("code", "", term)),
      make("dd", "", text),
    ]),
  );

/** @param {Data} data @param {Helper} helper */
function helperCard(data, helper) {
  return make(
    "article",
    "card helper",
    make("h3", "", make("span", "", helper.call), make("span", "chip", helper.targets)),
    make("p", "", ...prose(helper.doc)),
    make(
      "div",
      "snippet source",
      ...helper.rows.slice(0, 4).map((row) => sourceLine(data, data, row)),
    ),
    definitions(helper.operands),
    make(
      "div",
      "snippet padded",
      ...helper.source.map((line) => make("div", "line", tokens(data, line))),
    ),
    definitions(helper.constraints),
  );
}

/** @param {Data} data */
export function helpersView(data) {
  const cards = data.helpers.map((helper) => helperCard(data, helper));
  return make("main", "", make("div", "scroll", make("div", "run", ...cards)));
}

/** @param {Data} data @param {Program} other @param {State} state */
export function compareView(data, other, state) {
  /** @param {Program} program @returns {Map<string, Listing>} */
  const listings = (program) =>
    new Map([
      ...program.code.map((listing) => /** @type {const} */ ([listing.title, listing])),
      ...stagesOf(program).map(({ name, listing }) => /** @type {const} */ ([name, listing])),
    ]);
  const [left, right] = [listings(data), listings(other)];
  const shared = [...left.keys()].filter((name) => right.has(name));
  const chosen = menu(
    "What to compare",
    shared.map((name) => [name, name]),
    state.compared ?? "",
  );
  const [holder, layout] = [make("div", "panes"), { split: true }];
  const draw = () => {
    const [a, b] = [left, right].map((side) => /** @type {Listing} */ (side.get(chosen.value)));
    state.compared = chosen.value;
    holder.replaceChildren(diffView(data, a, b, layout).element);
  };
  chosen.onchange = draw;
  draw();
  /** @param {Program} program */
  const heading = ({ name, target, resources }) =>
    make(
      "div",
      "caption",
      make("h3", "", name),
      make("span", "chip", target),
      ...resources.map(usageFigures),
    );
  return make(
    "main",
    "stacked",
    make("div", "bar", chosen, layoutChooser(layout, draw)),
    make("div", "headings", heading(data), heading(other)),
    holder,
  );
}
