// What a run did: its findings, its arrays, and where its time went.

/** @import {Counts, Data, Origin, Run, Tensor, Wrong} from "./dom.js" */
/** @import {Ask} from "./hosts.js" */
import { scroller, sourceLine, widthOf } from "./code.js";
import { figure, make, prose } from "./dom.js";
import { reasonOf } from "./hosts.js";
import { noteBox } from "./notes.js";
import { originTree } from "./origins.js";

const WRONG = "#e5484d";

/** @param {number} value */
const brief = (value) => String(Number(value.toPrecision(4)));

/** An element by its number in row-major order. @param {Tensor} tensor @param {number} number */
function indexOf({ shape }, number) {
  const index = [];
  for (const extent of [...shape].reverse()) {
    index.unshift(number % extent);
    number = Math.floor(number / extent);
  }
  return index;
}

/** @param {Tensor} tensor @param {number[]} index */
const elementName = ({ name }, index) => `${name}[${index.join(", ")}]`;

/** @param {number} share @param {number} count */
const cellAt = (share, count) => Math.min(Math.max(Math.floor(share * count), 0), count - 1);

/** A heatmap of a matrix, or a plot of a vector. @param {Tensor} tensor @param {(index: number[]) => void} onPick */
function picture(tensor, onPick) {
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
    stride > 1
      ? `One element in ${stride.toLocaleString("en")} is drawn.`
      : "Point at an element, or click it.";
  const readout = make("code", "quiet", idle);
  canvas.onpointerleave = () => (readout.textContent = idle);
  /** @param {MouseEvent} event */
  const pointedAt = ({ offsetX, offsetY }) => {
    const y = cellAt(offsetY / canvas.clientHeight, rows);
    // Where cells are too narrow to aim at, a red one that is near goes first.
    const near = canvas.clientWidth < 3 * columns ? [0, -0.5, 0.5, -1, 1, -1.5, 1.5] : [0];
    const candidates = near.map((shift) => cellAt((offsetX + shift) / canvas.clientWidth, columns));
    const x = candidates.find((column) => wrong.has(y * columns + column)) ?? candidates[0];
    const first = y * steps[0] * (shape.at(-1) ?? 1) + x * steps[1];
    const [element, want] = wrong.get(y * columns + x) ?? [first, ""];
    return { index: indexOf(tensor, element), text: `${cells[y][x]}${want && `, not ${want}`}` };
  };
  canvas.onpointermove = (event) => {
    const { index, text } = pointedAt(event);
    readout.textContent = `${elementName(tensor, index)} = ${text}`;
  };
  canvas.onclick = (event) => onPick(pointedAt(event).index);
  return [canvas, readout];
}

/** @param {Tensor} tensor @param {Wrong} wrong @param {() => void} onPick */
function wrongElement(tensor, { index, got, want, origin }, onPick) {
  const element = make(
    "li",
    "",
    make("code", "", `${elementName(tensor, index)} = ${got}, not ${want}`),
    origin && make("button", "why", ...prose(origin.story)),
  );
  if (origin) [element.onclick, element.title] = [onPick, "Where did this value come from?"];
  return element;
}

/** @param {Tensor} tensor @param {Ask} ask */
function tensorCard(tensor, ask) {
  const answer = make("div", "answer");
  /** @param {number[]} index */
  const explain = async (index) => {
    /** @param {number[]} path @returns {Promise<Origin>} */
    const find = (path) => ask({ tensor: tensor.name, index, path });
    const known = tensor.wrong.find((each) => String(each.index) === String(index))?.origin;
    const waiting = make("p", "quiet", "Replaying the run…");
    answer.replaceChildren(waiting);
    try {
      waiting.replaceWith(originTree(known ?? (await find([])), find));
    } catch (problem) {
      waiting.replaceChildren(...prose(reasonOf(problem)));
    }
  };
  return make(
    "article",
    tensor.matches ? "card" : "card wrong",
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
    ...(tensor.cells.length ? picture(tensor, explain) : []),
    tensor.verdict &&
      make(
        "p",
        tensor.matches ? "good" : "bad",
        `${tensor.matches ? "✓" : "✗"} ${tensor.verdict}`,
        make("span", "quiet", ` (${tensor.tolerance})`),
      ),
    tensor.wrong.length > 0 &&
      make(
        "ul",
        "",
        ...tensor.wrong.map((each) => wrongElement(tensor, each, () => explain(each.index))),
      ),
    answer,
  );
}

/** @param {Run} run @param {Ask} ask */
export function runView(run, ask) {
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
    make("div", "cards", ...run.tensors.map((tensor) => tensorCard(tensor, ask))),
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

/** @param {number} value @param {string[]} units @param {number} base */
function scaled(value, units, base) {
  const power = Math.min(Math.floor(Math.log(Math.max(value, 1)) / Math.log(base) + 1e-9), 3);
  return `${brief(value / base ** power)}${units[power]}`;
}

/** @param {Record<string, number>} totals */
function totalsView(totals) {
  /** @param {number} count */
  const size = (count) => scaled(count, [" B", " KiB", " MiB", " GiB"], 1024);
  /** @param {number} count */
  const many = (count) => scaled(count, ["", "k", "M", "G"], 1000);
  const levels = ["global", "shared", "tensor_memory"].map((level) => {
    const [read, written] = [totals[`${level}_read`], totals[`${level}_written`]];
    const text = `${size(read)} read, ${size(written)} written`;
    return read + written > 0 && figure(level.replace("_", " "), text);
  });
  return make(
    "p",
    "figures totals",
    ...levels,
    figure("float operations", many(totals.float_operations)),
    totals.matrix_operations > 0 && figure("in tensor cores", many(totals.matrix_operations)),
    figure("intensity", `${brief(totals.intensity)} a byte`),
  );
}

/** The source, warmer where more threads ran it. @param {Data} data @param {Run} run */
export function profileView(data, { profile, totals }) {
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
  return make("main", "stacked source", totals && totalsView(totals), titles, list.element);
}
