// Listings and diffs. Only the lines near the viewport are drawn, so length costs nothing.

/** @import {Data, Listing, Marks, Page, Source} from "./dom.js" */
/** @import {Pair} from "./diff.js" */
import { changedWords, hunks, paired } from "./diff.js";
import { make, some } from "./dom.js";
import { notesAt } from "./notes.js";

const ROW = 19; // pixels, as in the stylesheet
const CHUNK = 40;
const CONTEXT = 3; // unchanged lines kept on each side of a change

/** @param {Page} data @param {number} line */
export const textOf = (data, line) => data.lines[line].filter((_, at) => at % 2).join("");

/** @param {Page} data @param {number} id @param {Marks} marks @param {string} marked */
export function tokens(data, id, marks = [], marked = "changed") {
  const [line, cuts, code] = [data.lines[id], marks.flat(), make("span", "text")];
  let column = 0;
  for (let part = 0; part < line.length; part += 2) {
    const [kind, characters] = [data.kinds[Number(line[part])], [...String(line[part + 1])]];
    const end = column + characters.length;
    const edges = [column, ...cuts.filter((cut) => column < cut && cut < end), end];
    for (let at = 1; at < edges.length; at++) {
      const isMarked = marks.some(([from, to]) => from <= edges[at - 1] && edges[at - 1] < to);
      const piece = characters.slice(edges[at - 1] - column, edges[at] - column).join("");
      code.append(
        kind || isMarked ? make("span", `${kind} ${isMarked ? marked : ""}`, piece) : piece,
      );
    }
    column = end;
  }
  return code;
}

/** Where `query` is in a line. @param {string} text @param {string} query @returns {Marks} */
function matches(text, query) {
  const pieces = query ? text.split(query) : [];
  let column = 0;
  return pieces.slice(0, -1).map((piece) => {
    const start = column + [...piece].length;
    return [start, (column = start + [...query].length)];
  });
}

/**
 * @param {Page} data
 * @param {Listing} listing
 * @param {number} at
 * @param {{sign?: string, marks?: Marks, marked?: string, number?: number}} look
 */
export function lineView(data, listing, at, { sign, marks, marked, number = at + 1 } = {}) {
  const line = make(
    "div",
    sign === "+" ? "line added" : sign === "−" ? "line removed" : "line",
    make("span", "gutter", String(number)),
    sign && make("span", "sign", sign),
    tokens(data, listing.lines[at], marks, marked),
  );
  if (listing.origins[at]) line.dataset.origin = String(listing.origins[at]);
  return line;
}

/**
 * A scrolling list of rows of one height.
 * @param {number} count
 * @param {(row: number) => HTMLElement} draw
 * @param {number} columns The width of the longest, in characters.
 */
export function scroller(count, draw, columns) {
  const [all, element] = [make("div", "lines"), make("div", "scroll")];
  all.style.minWidth = `calc(${columns}ch + 90px)`;
  element.tabIndex = -1;
  element.append(all);
  /** @type {Map<Element, number>} */
  const undrawn = new Map();
  /** @param {Element} chunk */
  const fill = (chunk) => {
    const first = undrawn.get(chunk);
    if (first === undefined) return;
    undrawn.delete(chunk);
    for (let row = first; row < Math.min(first + CHUNK, count); row++) chunk.append(draw(row));
  };
  const watcher = new IntersectionObserver(
    (seen) => seen.forEach((each) => each.isIntersecting && fill(each.target)),
    { root: element, rootMargin: "400px" },
  );
  for (let first = 0; first < count; first += CHUNK) {
    const chunk = all.appendChild(make("div", ""));
    chunk.style.height = `${Math.min(CHUNK, count - first) * ROW}px`;
    undrawn.set(chunk, first);
    if (first < 2 * CHUNK) fill(chunk);
    else watcher.observe(chunk);
  }
  /** Scroll this pane only; `scrollIntoView` would move the notebook too. @param {number} row */
  const reveal = (row) => {
    fill(all.children[Math.floor(row / CHUNK)]);
    const top = row * ROW - element.scrollTop;
    if (top < 0 || top > element.clientHeight - 2 * ROW)
      element.scrollTop += top - element.clientHeight / 3;
  };
  return { element, reveal };
}

/** @param {Page} data @param {Listing} listing */
export const widthOf = (data, listing) =>
  listing.lines.reduce((most, line) => Math.max(most, textOf(data, line).length), 0);

/** The source, under its own line numbers. @param {Page} data @param {Source} program @param {number} row */
export function sourceLine(data, program, row) {
  const [file, number] = program.places[row];
  const line = lineView(data, program.source, row, { number });
  const [fileBefore, numberBefore] = program.places[row - 1] ?? [file, number - 1];
  if (fileBefore !== file || numberBefore !== number - 1) line.classList.add("apart");
  if (fileBefore !== file) line.append(make("span", "remark quiet", program.files[file]));
  return line;
}

/**
 * What changed from one listing to another, with long unchanged runs folded.
 * @param {Data} data
 * @param {Listing} before
 * @param {Listing} after
 * @param {{split?: boolean, query?: string, underlined?: [number, number, number][]}} options
 */
export function diffView(data, before, after, { split, query = "", underlined = [] }) {
  /** @param {number} old @param {number} now */
  const words = (old, now) =>
    changedWords(textOf(data, before.lines[old]), textOf(data, after.lines[now]));
  const runs = hunks(before.lines, after.lines);
  const [isSame, opened] = [runs.every((run) => run.same), new Set()];
  const sideBySide = split && !isSame;

  /** @typedef {Pair & {same?: boolean, side?: number, fold?: number, hidden?: number}} Row */
  const layOut = () =>
    runs.flatMap(({ same, old, now }, at) => {
      if (!same) {
        /** @type {Row[]} */
        const pairs = paired(old, now, (x, y) => words(x, y).likeness);
        if (sideBySide) return pairs;
        const sides = [0, 1].map((side) => pairs.filter((p) => (side ? p.now : p.old) >= 0));
        return sides.flatMap((rows, side) => rows.map((pair) => ({ ...pair, side })));
      }
      /** @type {Row[]} */
      const rows = old.map((line, position) => ({ old: line, now: now[position], same, side: 1 }));
      const [head, tail] = [at ? CONTEXT : 0, at < runs.length - 1 ? CONTEXT : 0];
      const hidden = rows.length - head - tail;
      if (hidden > CONTEXT && !(isSame || query || underlined.length || opened.has(at))) {
        rows.splice(head, hidden, { old: -1, now: -1, fold: at, hidden });
      }
      return rows;
    });

  /** @param {Row} row @param {number} side */
  const half = ({ old, now, same }, side) => {
    const [listing, at] = side ? [after, now] : [before, old];
    if (at < 0) return make("div", "line absent");
    /** @type {Marks} */
    const culprits = underlined.flatMap(([line, from, to]) =>
      side && line === at ? [[from, to]] : [],
    );
    const found = matches(textOf(data, listing.lines[at]), query);
    const changes = same || old < 0 || now < 0 ? [] : words(old, now).marks[side];
    const [marks, marked] = found.length
      ? [found, "found"]
      : culprits.length
        ? [culprits, "culprit"]
        : [changes, "changed"];
    return lineView(data, listing, at, { sign: same ? " " : side ? "+" : "−", marks, marked });
  };

  const holder = make("div", sideBySide ? "diff split" : "diff");
  const show = (top = 0) => {
    const rows = layOut();
    const panes = (sideBySide ? [0, 1] : [-1]).map((side) => {
      /** @param {number} at */
      const draw = (at) => {
        const { fold, hidden = 0 } = rows[at];
        if (fold === undefined) return half(rows[at], side < 0 ? (rows[at].side ?? 1) : side);
        const button = make("button", "fold", `⋯ ${some(hidden, "unchanged line")}`);
        button.onclick = () => {
          opened.add(fold);
          shown = show(panes[0].element.scrollTop);
          shown.panes[0].element.focus({ preventScroll: true }); // so that the keys still work
        };
        return button;
      };
      return scroller(rows.length, draw, Math.max(widthOf(data, before), widthOf(data, after)));
    });
    holder.replaceChildren(...panes.map((pane) => pane.element));
    for (const { element } of panes) {
      element.scrollTop = top;
      element.onscroll = () =>
        panes.forEach((other) => other.element.scrollTo(element.scrollLeft, element.scrollTop));
    }
    /** @param {Row} row */
    const isWanted = ({ now }) =>
      now >= 0 &&
      (query ? textOf(data, after.lines[now]).includes(query) : now === underlined[0]?.[0]);
    const wanted = top ? -1 : rows.findIndex(isWanted);
    if (wanted >= 0) requestAnimationFrame(() => panes[0].reveal(wanted));
    return { rows, panes };
  };
  let shown = show();
  /** @param {(origin: number) => boolean} isLit */
  const revealFirst = (isLit) => {
    const row = shown.rows.findIndex(({ now }) => now >= 0 && isLit(after.origins[now]));
    if (row >= 0) shown.panes[0].reveal(row);
  };
  return { element: holder, revealFirst };
}

/**
 * Lights up the counterparts of a line, in every pane that has joined.
 * @param {Data} data
 * @param {HTMLElement} status Says what is pointed at.
 */
export function linker(data, status) {
  const style = make("style", "");
  /** @type {Map<HTMLElement, (isLit: (origin: number) => boolean) => void>} */
  const panes = new Map();
  /** @type {Element | null} */
  let pointed = null;

  /** @param {number} origin @param {Element | null} from */
  const light = (origin, from) => {
    pointed = from;
    // A source line lights all that it led to. Generated code lights the lines that led to it.
    const chain = data.chains[origin] ?? [];
    const isSource = !from || Boolean(from.closest(".source"));
    const lit = new Set(chain.map((row) => data.source.origins[row]));
    /** A helper comes from all its calls, so its rows hold those of each. @param {number[]} other */
    const isCounterpart = (other) =>
      isSource
        ? other.includes(chain[0])
        : other.every((row) => chain.includes(row)) || chain.every((row) => other.includes(row));
    const code = new Set(
      data.chains.flatMap((other, id) => (id && isCounterpart(other) ? [id] : [])),
    );
    /** @param {string} within @param {Set<number>} ids */
    const selector = (within, ids) =>
      `${within} :is(${[...ids].map((id) => `[data-origin="${id}"]`)})`;
    style.textContent = origin
      ? `${selector(".source", lit)}, ${selector(".generated", code)} { --lit-line: var(--lit); --lit-edge: var(--accent) }`
      : "";
    for (const [pane, reveal] of origin ? panes : []) {
      const wanted = pane.classList.contains("source")
        ? new Set([data.source.origins[chain[0]]])
        : code;
      if (!pane.isConnected) panes.delete(pane);
      else if (!pane.contains(from)) reveal((id) => wanted.has(id));
    }
  };

  /** @param {HTMLElement} line */
  const describe = (line) => {
    const words = line.closest(".ptx") ? (line.lastChild?.textContent?.split(/[\s;]+/) ?? []) : [];
    const opcode = words.find((word) => Object.hasOwn(data.instructions, word));
    const [row] = data.chains[Number(line.dataset.origin ?? 0)];
    if (opcode)
      return [make("code", "keyword", opcode), data.instructions[opcode].replaceAll("`", "")];
    if (row === undefined) return [];
    const note = notesAt(data, row)[0];
    if (note && line.closest(".source"))
      return [make("code", note.severity, note.code), note.message];
    const [file, number] = data.places[row];
    return [
      `${data.files[file]}:${number}`,
      make("code", "", textOf(data, data.source.lines[row]).trim()),
    ];
  };

  /** @param {Event} event */
  const lineOf = ({ target }) => {
    const line =
      target instanceof Element ? target.closest(":is(.source, .generated) .line") : null;
    return line instanceof HTMLElement ? line : null;
  };
  /** @param {Event} event */
  const point = (event) => {
    const line = lineOf(event);
    if (!line || line === pointed) return;
    light(Number(line.dataset.origin ?? 0), line);
    status.replaceChildren(...describe(line).map((part) => make("span", "", part)));
  };
  return { style, panes, light, point, lineOf };
}

/** @typedef {ReturnType<typeof linker>} Linker */
