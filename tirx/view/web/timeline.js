// The order of one block's waits, signals and asynchronous work.

/** @import {Data, Mark, Timeline} from "./dom.js" */
import { textOf } from "./code.js";
import { make, prose } from "./dom.js";
import { leadingTo } from "./notes.js";

const LEGEND = {
  wait: "waits",
  pass: "need not wait",
  barrier: "at a barrier",
  arrive: "arrives",
  copy: "copy",
  mma: "MMA",
  commit: "commit",
  phase: "phase",
};
/** @type {Record<string, string>} */
const SIGNS = { pass: "✓", arrive: "↓", commit: "↓" };
/** @type {Record<string, string>} */
const UNENDED = { wait: ", which never ends", barrier: ", for ever" };

/** @param {Data} data @param {Timeline} timeline @param {HTMLElement} status */
function chart(data, { title, columns, is_cut, rows }, status) {
  /** @type {[Mark, HTMLElement][]} */
  const drawn = [];
  /** @param {Mark} mark @param {string} who */
  const box = (mark, who) => {
    const { kind, label, start, end, row, barrier } = mark;
    const isEndless = end === null && !is_cut && kind !== "phase";
    const hasRoom = end !== start + 1 || label.length < 3;
    const element = make("span", `event ${kind}`, SIGNS[kind] ?? (hasRoom ? label : ""));
    element.classList.toggle("stuck", isEndless && kind in UNENDED);
    element.style.setProperty("--start", String(start));
    element.style.setProperty("--length", String((end ?? columns) - start));
    const ending = isEndless ? (UNENDED[kind] ?? "; nothing waits for it") : "";
    const signals = barrier && !mark.text.includes("`" + barrier) ? `, for \`${barrier}\`` : "";
    const text = `${who}${mark.text}${signals}${ending}`;
    element.ariaLabel = element.title = text.replaceAll("`", "");
    element.onpointerenter = () => {
      const source = row === null ? "" : textOf(data, data.source.lines[row]).trim();
      const line = row === null ? "" : `line ${data.places[row][1]}`;
      status.replaceChildren(
        make("span", "", ...prose(text)),
        line,
        make("span", "", make("code", "", source)),
      );
      for (const [other, each] of drawn)
        each.classList.toggle("linked", Boolean(barrier) && other.barrier === barrier);
    };
    drawn.push([mark, element]);
    return leadingTo(element, row);
  };

  let who = "";
  const lanes = rows.map(({ kind, label, marks }) => {
    if (kind !== "work") who = kind === "warps" ? `${label.split(":")[0]}: ` : "";
    const track = make("div", "track", ...marks.map((mark) => box(mark, who)));
    return make("div", `lane ${kind}`, make("span", "label", label), track);
  });
  const body = make("div", "timeline", ...lanes);
  body.style.setProperty("--columns", String(columns));
  const cut = is_cut ? ` Only its first ${columns.toLocaleString("en")} events are drawn.` : "";
  return make(
    "figure",
    "",
    make("figcaption", "quiet", `${title}.${cut}`),
    make("div", "wide", body),
  );
}

/** @param {Data} data @param {Timeline[]} timelines @param {HTMLElement} status */
export function timelineView(data, timelines, status) {
  const keys = Object.entries(LEGEND).map(([kind, text]) =>
    make("span", "", make("span", `event ${kind}`, SIGNS[kind]), text),
  );
  const caveat = make(
    "p",
    "",
    make("strong", "", "This shows order, not time. "),
    "It is one order that a GPU could take: the one in which asynchronous work ends latest.",
  );
  const charts = timelines.map((each) => chart(data, each, status));
  const body = charts.length
    ? [caveat, make("p", "legend quiet", ...keys), ...charts]
    : [make("p", "quiet", "This block has no barrier and no asynchronous work.")];
  return make("div", "scroll", make("div", "run", ...body));
}
