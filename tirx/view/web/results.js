// What a run did: its findings, its arrays, and where its time went.

/** @import {Counts, Data, Run, Tensor, Wrong} from "./dom.js" */
import { scroller, sourceLine, textOf, widthOf } from "./code.js";
import { figure, make, prose } from "./dom.js";
import { leadingTo, noteBox } from "./notes.js";

const WRONG = "#e5484d";

/** @param {number} value */
const brief = (value) => String(Number(value.toPrecision(4)));

/** An element by its number in row-major order. @param {Tensor} tensor @param {number} number */
function elementName({ name, shape }, number) {
  const index = [];
  for (const extent of [...shape].reverse()) {
    index.unshift(number % extent);
    number = Math.floor(number / extent);
  }
  return `${name}[${index.join(", ")}]`;
}

/** @param {number} share @param {number} count */
const cellAt = (share, count) => Math.min(Math.max(Math.floor(share * count), 0), count - 1);

/** A heatmap of a matrix, or a plot of a vector. @param {Tensor} tensor */
function picture(tensor) {
  const { cells, shape, steps } = tensor;
  const [rows, columns] = [cells.length, cells[0].length];
  const ends = rows > 1 ? tensor.span : [...tensor.span, 0]; // bars start at zero
  const [low, high] = [Math.min(...ends), Math.max(...ends)];
  const wrong = new Map(tensor.wrong_cells.map(([cell, ...rest]) => [cell, rest]));
  /** @param {string} text */
  const share = (text) =>
    high > low ? (Number(text) - low) / (high - low) : 0.5 + 0 * Number(text);
  const canvas = make("canvas", rows > 1 ? "heatmap" : "plot");
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  if (rows > 1) {
    [canvas.width, canvas.height] = [columns, rows];
    const cell = Math.min(22, 440 / columns, 190 / rows);
    [canvas.style.width, canvas.style.height] = [
      `${Math.max(columns * cell, 60)}px`,
      `${rows * cell}px`,
    ];
    cells.flat().forEach((text, at) => {
      const colour = `oklch(${0.33 + 0.59 * share(text)} 0.13 ${285 - 185 * share(text)})`;
      pen.fillStyle = wrong.has(at) ? WRONG : Number.isFinite(share(text)) ? colour : "#888";
      pen.fillRect(at % columns, Math.floor(at / columns), 1, 1);
    });
  } else {
    [canvas.width, canvas.height] = [880, 200];
    const [step, zero] = [canvas.width / columns, share("0")];
    /** @param {number} part */
    const y = (part) => 4 + (1 - part) * (canvas.height - 8);
    cells[0].forEach((text, at) => {
      const isFinite = Number.isFinite(share(text));
      const [from, to] = isFinite ? [y(zero), y(share(text))] : [0, canvas.height];
      pen.fillStyle = `${WRONG}30`; // a wrong zero has no bar to colour
      if (wrong.has(at)) pen.fillRect(at * step, 0, step > 6 ? step - 2 : step, canvas.height);
      pen.fillStyle = wrong.has(at) ? WRONG : isFinite ? "#4c7df0" : "#8884";
      pen.fillRect(
        at * step,
        Math.min(from, to) - 1,
        step > 6 ? step - 2 : step,
        Math.abs(to - from) + 2,
      );
    });
  }

  const stride = steps[0] * steps[1];
  const idle =
    stride > 1 ? `One element in ${stride.toLocaleString("en")} is drawn.` : "Point at an element.";
  const readout = make("code", "quiet", idle);
  canvas.onpointerleave = () => (readout.textContent = idle);
  canvas.onpointermove = ({ offsetX, offsetY }) => {
    const y = cellAt(offsetY / canvas.clientHeight, rows);
    // Where cells are too narrow to aim at, a red one that is near goes first.
    const near = canvas.clientWidth < 3 * columns ? [0, -0.5, 0.5, -1, 1, -1.5, 1.5] : [0];
    const candidates = near.map((shift) => cellAt((offsetX + shift) / canvas.clientWidth, columns));
    const x = candidates.find((column) => wrong.has(y * columns + column)) ?? candidates[0];
    const first = y * steps[0] * (shape.at(-1) ?? 1) + x * steps[1];
    const [element, want] = wrong.get(y * columns + x) ?? [first, ""];
    readout.textContent = `${elementName(tensor, element)} = ${cells[y][x]}${want && `, not ${want}`}`;
  };
  return [canvas, readout];
}

/** @param {Data} data @param {Tensor} tensor @param {Wrong} wrong */
function wrongElement(data, tensor, { index, got, want, writer }) {
  const row = writer?.row ?? null;
  const line = row === null ? "" : ` on line ${data.places[row][1]}`;
  const by = `${writer?.isLast ? "last " : ""}written by ${writer?.who}${line}`;
  const element = make(
    "li",
    "",
    make("code", "", `${tensor.name}[${index.join(", ")}] = ${got}, not ${want}`),
    writer && make(row === null ? "span" : "button", "quiet", writer.who ? by : "never written"),
  );
  if (row !== null) element.title = textOf(data, data.source.lines[row]).trim();
  return leadingTo(element, row);
}

/** @param {Data} data @param {Tensor} tensor */
function tensorCard(data, tensor) {
  return make(
    "article",
    tensor.matches ? "card" : "card wide",
    make(
      "h3",
      "",
      tensor.name,
      make("code", "quiet", `${tensor.dtype}[${tensor.shape.join(", ")}]`),
      make("span", "chip", tensor.written ? "output" : "input"),
    ),
    make(
      "p",
      "figures",
      figure("min", tensor.low || "–"),
      figure("mean", tensor.mean || "–"),
      figure("max", tensor.high || "–"),
      tensor.not_finite > 0 && make("span", "bad", `${tensor.not_finite} not finite`),
    ),
    ...(tensor.cells.length ? picture(tensor) : []),
    tensor.verdict &&
      make(
        "p",
        tensor.matches ? "good" : "bad",
        `${tensor.matches ? "✓" : "✗"} ${tensor.verdict}`,
        make("span", "quiet", ` (${tensor.tolerance})`),
      ),
    tensor.wrong.length > 0 &&
      make("ul", "", ...tensor.wrong.map((each) => wrongElement(data, tensor, each))),
  );
}

/** @param {Data} data @param {Run} run */
export function runView(data, run) {
  const { timing } = run;
  const isCompared = run.tensors.some((tensor) => tensor.verdict);
  const about = ` Inputs: ${run.inputs}.${isCompared ? "" : " There is no expected result to compare with."}`;
  const body = make(
    "div",
    "run",
    make("p", "", run.summary, make("span", "quiet", ...prose(about))),
    timing &&
      make(
        "p",
        "figures",
        figure(`median of ${timing.runs}`, `${brief(timing.seconds * 1e3)} ms`),
        figure("bandwidth", `${brief(timing.bytes / timing.seconds / 1e9)} GB/s`),
      ),
    ...run.findings.map(noteBox),
    make("div", "cards", ...run.tensors.map((tensor) => tensorCard(data, tensor))),
  );
  return make("main", "", make("div", "scroll", body));
}

/** Each column's title, and its figure and whether that is bad. @type {[string, (counts: Counts) => [number, boolean]][]} */
const COLUMNS = [
  ["threads", (c) => [c.executions, false]],
  ["warp splits", (c) => [c.divergent_branches, false]],
  ["sectors/req", (c) => [c.sectors / c.global_requests, c.sectors > 16 * c.global_requests]],
  ["conflicts", (c) => [c.bank_conflicts, true]],
];

/** The source, warmer where more threads ran it. @param {Data} data @param {Counts[]} profile */
export function profileView(data, profile) {
  const counts = new Map(profile.map((each) => [each.row, each]));
  const most = Math.max(...profile.map((each) => each.executions), 1);
  /** @param {number} row */
  const draw = (row) => {
    const [line, here] = [sourceLine(data, data, row), counts.get(row)];
    const cells = COLUMNS.map(([, read]) => {
      const [value, isBad] = here ? read(here) : [0, false];
      const text = value ? value.toLocaleString("en", { maximumFractionDigits: 1 }) : "";
      return make("span", isBad ? "count bad" : "count", text);
    });
    cells[0].style.setProperty("--heat", `${Math.sqrt((here?.executions ?? 0) / most) * 55}%`);
    line.prepend(...cells);
    return line;
  };
  const titles = make(
    "div",
    "line titles",
    ...COLUMNS.map(([title]) => make("span", "count", title)),
  );
  const list = scroller(data.places.length, draw, widthOf(data, data.source) + 50);
  list.element.onscroll = () => (titles.style.marginLeft = `${-list.element.scrollLeft}px`);
  return make("main", "stacked source", titles, list.element);
}
