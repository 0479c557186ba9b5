// Two programs side by side.

/** @import {Data, Listing, Program, State} from "./dom.js" */
import { diffView } from "./code.js";
import { make, menu } from "./dom.js";
import { usageFigures } from "./linked.js";
import { layoutChooser, stagesOf } from "./lowering.js";

/** @param {Program} program @returns {Map<string, Listing>} */
const listingsOf = (program) =>
  new Map([
    ...program.code.map((listing) => /** @type {const} */ ([listing.title, listing])),
    ...stagesOf(program).map(({ name, listing }) => /** @type {const} */ ([name, listing])),
  ]);

/** @param {Program} program */
const heading = ({ name, target, resources }) =>
  make(
    "div",
    "caption",
    make("h3", "", name),
    make("span", "chip", target),
    ...resources.map((usage) => usageFigures(usage, resources.length > 1)),
  );

/** @param {Data} data @param {Program} other @param {State} state */
export function compareView(data, other, state) {
  const [left, right] = [listingsOf(data), listingsOf(other)];
  const shared = [...left.keys()].filter((name) => right.has(name));
  /** @param {string} name */
  const pair = (name) => [left, right].map((side) => /** @type {Listing} */ (side.get(name)));
  const differing = shared.filter((name) => new Set(pair(name).map((l) => `${l.lines}`)).size > 1);
  const chosen = menu(
    "What to compare",
    shared.map((name) => [name, differing.includes(name) ? name : `${name} (same)`]),
    state.compared ?? "",
  );

  /** @param {string} name */
  const remark = (name) => {
    if (differing.includes(name)) return "";
    if (!differing.length && left.size === shared.length && right.size === shared.length)
      return "The two are identical, at every stage and in all their code.";
    const others = differing.slice(0, 4).join(", ") + (differing.length > 4 ? " and more" : "");
    return `The two are identical in ${name}.${others && ` They differ in ${others}.`}`;
  };
  const [holder, sameness] = [make("div", "panes"), make("p", "note info")];
  const layout = { split: true };
  const draw = () => {
    const [a, b] = pair((state.compared = chosen.value));
    sameness.textContent = remark(chosen.value);
    sameness.hidden = !sameness.textContent;
    holder.replaceChildren(diffView(data, a, b, layout).element);
  };
  chosen.onchange = draw;
  draw();
  return make(
    "main",
    "stacked",
    make("div", "bar", chosen, layoutChooser(layout, draw)),
    make("div", "headings", heading(data), heading(other)),
    sameness,
    holder,
  );
}
