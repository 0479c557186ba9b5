// Source beside what it became, and the helpers of its PTX.

/** @import {Data, Helper, Listing, State, Usage} from "./dom.js" */
/** @import {Linker} from "./code.js" */
import { lineView, scroller, sourceLine, tokens, widthOf } from "./code.js";
import { figure, make, prose, some } from "./dom.js";
import { notesAt } from "./notes.js";

/** @param {number} count */
const bytes = (count) => `${count.toLocaleString("en")} B`;

/** @param {Usage} usage */
function sharedText({ shared_bytes, dynamic_bytes }) {
  if (dynamic_bytes === null) return `${bytes(shared_bytes)} + dynamic`;
  return bytes(shared_bytes) + (dynamic_bytes ? ` (${bytes(dynamic_bytes)} dynamic)` : "");
}

/** @param {Usage} usage @param {boolean} isNamed */
export function usageFigures(usage, isNamed) {
  const { kernel, registers, local_bytes, spilled_bytes, occupancy } = usage;
  const room =
    occupancy &&
    figure("occupancy", `${Math.round((100 * occupancy.warps) / occupancy.most_warps)}%`);
  if (room)
    room.title = `${some(occupancy.blocks, "block")} fit a multiprocessor, limited by ${occupancy.limit}`;
  const spills = figure("spilled", bytes(spilled_bytes));
  spills.classList.toggle("bad", spilled_bytes > 0);
  const figures = make(
    "span",
    "figures",
    isNamed && make("code", "", kernel),
    figure("registers", String(registers)),
    figure("shared", sharedText(usage)),
    figure("local", bytes(local_bytes)),
    spills,
    room,
  );
  figures.title = kernel;
  return figures;
}

/** A source line, with its findings in its gutter. @param {Data} data @param {number} row */
function annotatedLine(data, row) {
  const line = sourceLine(data, data, row);
  const notes = notesAt(data, row);
  const [worst] = notes;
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
  const grid = make("div", "panes");
  const usual = ["Source", ...(data.code.length ? ["CUDA", "PTX", "C", "LLVM"] : ["IR"])];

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
    // Generated code opens at the user's own, and a call is shown rather than its helper.
    const { start, origins } = listing;
    if (start > 0) requestAnimationFrame(() => list.reveal(start));
    link.panes.set(element, (isLit) => {
      const row = origins.findIndex((origin, at) => at >= start && isLit(origin));
      if (row >= 0) list.reveal(row);
    });
    return element;
  };

  /** @param {Listing} listing */
  const isShown = ({ title }) => (state.panes ?? usual).includes(title);
  const draw = () => {
    const shown = listings.filter(isShown);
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
    buttons.forEach((button, at) => (button.ariaPressed = String(shown.includes(listings[at]))));
  };
  const buttons = listings.map(({ title }) => {
    const button = make("button", "", title);
    button.onclick = () => {
      const kept = listings.filter((other) => isShown(other) !== (other.title === title));
      if (kept.length) state.panes = kept.map((other) => other.title);
      draw();
    };
    return button;
  });
  draw();
  const usage = data.resources.map((each) => usageFigures(each, data.resources.length > 1));
  return make(
    "main",
    "stacked",
    make("div", "bar", make("nav", "toggle", ...buttons), ...usage),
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
