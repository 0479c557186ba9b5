// The data that `page.py` gives, and small helpers. User text only ever becomes text nodes.

/**
 * @typedef {(number | string)[]} Line A kind and its text, then the next kind, and so on.
 * @typedef {[start: number, end: number][]} Marks Ranges in code points, as Python counts.
 * @typedef {{title: string, lines: number[], origins: number[], start: number}} Listing
 * @typedef {{where: string, line: [before: string, marked: string, after: string], label: string,
 *   row: number | null}} Place
 * @typedef {{severity: string, code: string, message: string, help: string, row: number | null,
 *   places: Place[]}} Note
 * @typedef {{name: string, summary: string, ms: number, remarks: Note[],
 *   listing: Listing | null}} Step A step that changed nothing has no listing.
 * @typedef {{name: string, values: string, story: string, isLost: boolean, row: number | null,
 *   code: string, inputs: Origin[] | null, hasMore: boolean}} Origin Null inputs are not yet known.
 * @typedef {{index: number[], got: string, want: string, origin: Origin | null}} Wrong
 * @typedef {{title: string, rows: string[], columns: string[], palette: "hue" | "heat",
 *   cells: [row: number, column: number, text: string, shade: number | null, isBad: boolean][]}} Grid
 * @typedef {{name: string, row: number | null, brief: string, summary: string, grids: Grid[],
 *   is_bad: boolean}} Picture
 * @typedef {{kind: string, label: string, text: string, row: number | null, start: number,
 *   end: number | null, barrier: string}} Mark
 * @typedef {{title: string, columns: number, is_cut: boolean,
 *   rows: {kind: string, label: string, marks: Mark[]}[]}} Timeline
 * @typedef {{block: number, blocks: number, timelines: Timeline[], layouts: Picture[],
 *   accesses: Picture[]}} Pictures
 * @typedef {{name: string, dtype: string, shape: number[], written: boolean, low: string,
 *   mean: string, high: string, span: [number, number], not_finite: number, cells: string[][],
 *   steps: [number, number], verdict: string, tolerance: string, matches: boolean,
 *   wrong_cells: [cell: number, element: number, want: string][], wrong: Wrong[]}} Tensor
 * @typedef {{row: number, executions: number, warp_executions: number, divergent_branches: number,
 *   global_requests: number, sectors: number, shared_requests: number,
 *   bank_conflicts: number}} Counts
 * @typedef {{device: string, summary: string, inputs: string, passed: boolean, findings: Note[],
 *   tensors: Tensor[], profile: Counts[], totals: Record<string, number> | null,
 *   pictures: Pictures | null,
 *   timing: {seconds: number, runs: number, bytes: number} | null}} Run
 * @typedef {{kernel: string, registers: number, shared_bytes: number, spilled_bytes: number,
 *   local_bytes: number, dynamic_bytes: number | null,
 *   occupancy: {blocks: number, warps: number, most_warps: number, limit: string} | null}} Usage
 * @typedef {{call: string, doc: string, targets: string, operands: [string, string][],
 *   source: number[], constraints: [string, string][], rows: number[]}} Helper
 * @typedef {{source: Listing, files: string[], places: [file: number, line: number][],
 *   chains: number[][]}} Source
 * @typedef {{lines: Line[], kinds: string[], css: string, channel?: string}} Page
 * @typedef {Source & {name: string, target: string, builder: Listing | null, steps: Step[],
 *   opensAt: string, culprits: [number, number, number][], code: Listing[], helpers: Helper[],
 *   instructions: Record<string, string>, resources: Usage[], findings: Note[], unchecked: string,
 *   problems: Note[], run: Run | null}} Program
 * @typedef {Program & Page & {other: Program | null, key?: string}} Data
 * @typedef {Source & Page & {name: string, status: string, isOver: boolean, isRace: boolean,
 *   findings: Note[], chosen: [block: number, warp: number, lane: number] | null, depth: number,
 *   frames: {name: string, row: number | null}[], watches: string[],
 *   breakpoints: {row: number, condition: string, log: string, problem: string}[],
 *   variables: {name: string, text: string, type: string}[],
 *   warps: {thread: number, name: string, row: number | null, line: number | null, wait: string,
 *     isChosen: boolean}[],
 *   mbarriers: {name: string, phase: number, arrivals: number, expected: number,
 *     pending_bytes: number}[],
 *   inFlight: {text: string, row: number | null, line: number | null}[],
 *   shown: {expression: string, text: string, grid: Grid | null} | null,
 *   origin: Origin | null}} Paused What `debugger_page.py` gives.
 * @typedef {{tab?: string, step?: string, base?: string, split?: boolean, panes?: string[],
 *   compared?: string, side?: number, picture?: string}} State What the reader has chosen; it
 *   outlives the data.
 */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} classes
 * @param {(Node | string | false | null | undefined)[]} children
 */
export function make(tag, classes, ...children) {
  const element = document.createElement(tag);
  if (classes) element.className = classes;
  for (const child of children) if (child) element.append(child);
  return element;
}

/** Text in which `backticks` mark code. @param {string} text */
export function prose(text) {
  return text.split(/`([^`]*)`/).map((part, at) => (at % 2 ? make("code", "", part) : part));
}

/**
 * JupyterLab takes the Enter key's default action, which is to tell of a change.
 * @param {HTMLInputElement} box @param {() => void} action
 */
export function whenEntered(box, action) {
  let last = box.value;
  box.onfocus = () => (last = box.value);
  box.onchange = () => box.value !== last && ((last = box.value), action());
  box.onkeydown = ({ key }) => void (key === "Enter" && box.dispatchEvent(new Event("change")));
}

/** @param {string} label @param {string} value */
export const figure = (label, value) =>
  make("span", "", make("span", "quiet", `${label} `), make("code", "", value));

/** @param {number} count @param {string} noun */
export const some = (count, noun) =>
  `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/**
 * Buttons of which one is chosen.
 * @param {string} classes
 * @param {string[]} titles
 * @param {string} initial
 * @param {(title: string) => void} onChoose
 */
export function chooser(classes, titles, initial, onChoose) {
  const buttons = titles.map((title) => make("button", "", title));
  /** @param {string} chosen */
  const choose = (chosen) => {
    buttons.forEach((button, at) => (button.ariaSelected = String(titles[at] === chosen)));
    onChoose(chosen);
  };
  buttons.forEach((button, at) => {
    button.role = "tab";
    button.onclick = () => choose(titles[at]);
  });
  const element = make("nav", classes, ...buttons);
  element.role = "tablist";
  choose(titles.includes(initial) ? initial : titles[0]);
  return { element, choose };
}

/** @param {string} label @param {[string, string][]} options @param {string} initial */
export function menu(label, options, initial) {
  const element = make("select", "", ...options.map(([value, text]) => new Option(text, value)));
  element.ariaLabel = label;
  element.value = options.some(([value]) => value === initial) ? initial : options[0][0];
  return element;
}
