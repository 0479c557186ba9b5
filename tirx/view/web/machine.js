// The state of a stopped run: its variables, its warps and its mbarriers.

/** @import {Paused} from "./dom.js" */
import { make, prose } from "./dom.js";
import { gridView } from "./grids.js";
import { leadingTo } from "./notes.js";
import { originTree } from "./origins.js";

/** @typedef {(question: object) => void} Act Asks, and draws the whole view again. */

/** @param {string} text @param {() => void} onClick @param {string} [title] */
export function action(text, onClick, title = "") {
  const button = make("button", "action", text);
  [button.onclick, button.title] = [onClick, title];
  return button;
}

/** @param {string[]} titles @param {HTMLElement[]} rows @param {string} otherwise */
function listed(titles, rows, otherwise) {
  if (!rows.length) return make("p", "quiet", otherwise);
  const head = make("tr", "", ...titles.map((title) => make("th", "", title)));
  return make("table", "list", head, ...rows);
}

/** @param {(Node | string)[]} cells */
const tableRow = (...cells) => make("tr", "", ...cells.map((cell) => make("td", "", cell)));

/** @param {Paused} data @param {Act} act */
export function variablesView({ variables, frames, depth, shown }, act) {
  const calls = frames.map(({ name }, at) => {
    const button = make("button", "", name);
    button.ariaPressed = String(at === depth);
    button.onclick = () => act({ do: "frame", depth: at });
    return button;
  });
  const rows = variables.map(({ name, text, type }) => {
    const row = tableRow(make("button", "", make("code", "", name)), make("code", "", text));
    [row.title, row.ariaSelected] = [type, String(name === shown?.expression)];
    row.onclick = () => act({ do: "show", expression: name });
    return row;
  });
  return [
    calls.length > 1 && make("nav", "toggle", ...calls.reverse()),
    listed(["name", "value"], rows, "This thread has no variables."),
  ];
}

/** @param {Paused} data @param {Act} act */
export function warpsView({ warps, inFlight }, act) {
  const rows = warps.map(({ thread, name, line, wait, isChosen }) => {
    const place = line ? `line ${line}` : "ended";
    const row = tableRow(make("button", "", name), place, make("span", "", ...prose(wait)));
    row.ariaSelected = String(isChosen);
    row.onclick = () => act({ do: "choose", thread });
    return row;
  });
  const work = inFlight.map(({ text, row, line }) =>
    leadingTo(tableRow(make("span", "", ...prose(text)), line ? `line ${line}` : ""), row),
  );
  return [
    listed(["warp", "at", "why it waits"], rows, ""),
    work.length > 0 && listed(["in flight", "started at"], work, ""),
  ];
}

/** @param {Paused} data */
export function mbarriersView({ mbarriers }) {
  const rows = mbarriers.map(({ name, phase, arrivals, expected, pending_bytes }) =>
    tableRow(make("code", "", name), `${phase}`, `${arrivals} of ${expected}`, `${pending_bytes}`),
  );
  const titles = ["mbarrier", "phase", "arrivals", "pending bytes"];
  return [listed(titles, rows, "This block has set up no mbarrier.")];
}

/**
 * An expression's value, and where that came from.
 * @param {Paused} data
 * @param {Act} act
 * @param {import("./hosts.js").Ask} ask
 * @param {{draft?: string}} look It keeps what is being typed, if the view is drawn again.
 */
export function valueView({ shown, origin, watches }, act, ask, look) {
  const box = make("input", "expression");
  [box.value, box.ariaLabel] = [look.draft ?? shown?.expression ?? "", "Expression"];
  box.oninput = () => (look.draft = box.value);
  box.placeholder = "An expression, such as tile[0, 8:24]";
  box.onkeydown = ({ key }) => void (key === "Enter" && act({ do: "show", expression: box.value }));
  /** @param {string} what */
  const about = (what) => () => act({ do: what, expression: box.value });
  const bar = make(
    "div",
    "caption",
    box,
    action("Show", about("show")),
    action("Why?", about("why"), "Where this value came from"),
    action("Watch", about("watch"), "Stop when this is written"),
    ...watches.map((name, at) =>
      action(`${name} ✕`, () => act({ do: "unwatch", at }), "Stop watching"),
    ),
  );
  const hint = "Choose a variable, or type an expression. Click a cell to see where it came from.";
  const body = make(
    "div",
    "run",
    origin && originTree(origin, (path) => ask({ do: "open", path })),
    shown && make("p", "", make("code", "", `${shown.expression}: `), ...prose(shown.text)),
    shown?.grid && gridView(shown.grid, (row, column) => act({ do: "why", cell: [row, column] })),
    !shown && !origin && make("p", "quiet", hint),
  );
  return make(
    "section",
    `pane value ${shown || origin ? "" : "idle"}`,
    bar,
    make("div", "scroll", body),
  );
}
