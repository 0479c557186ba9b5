// Differences between two sequences, by Myers's algorithm.

/** @import {Marks} from "./dom.js" */
/** @typedef {{old: number, now: number}} Pair Positions in each; -1 where it has none. */

const MOST_EDITS = 1200; // beyond this, everything between the common ends counts as changed
const ALIKE = 0.45;

/**
 * The positions that the two have in common, in order.
 * @template T
 * @param {T[]} a
 * @param {T[]} b
 * @returns {Pair[]}
 */
export function common(a, b) {
  // What only one side has cannot match, and leaving it out makes a wholesale change cheap.
  const [inA, inB] = [new Set(a), new Set(b)];
  const xs = a.flatMap((item, at) => (inB.has(item) ? [at] : []));
  const ys = b.flatMap((item, at) => (inA.has(item) ? [at] : []));
  /** @type {Int32Array[]} */
  const rounds = [];
  /** Whether diagonal `k` of round `d` comes from the one above. @param {number} d @param {number} k */
  const descends = (d, k) =>
    k === -d || (k !== d && rounds[d - 1][k + d - 2] < rounds[d - 1][k + d]);
  /** @param {number} d @param {number} k */
  const start = (d, k) =>
    !d ? 0 : descends(d, k) ? rounds[d - 1][k + d] : rounds[d - 1][k + d - 2] + 1;
  for (let d = 0; d <= MOST_EDITS; d++) {
    const reach = (rounds[d] = new Int32Array(2 * d + 1));
    for (let k = -d; k <= d; k += 2) {
      let x = start(d, k);
      while (x < xs.length && x - k < ys.length && a[xs[x]] === b[ys[x - k]]) x++;
      reach[k + d] = x;
      if (x < xs.length || x - k < ys.length) continue;
      const pairs = [];
      for (; d >= 0; k += d && descends(d, k) ? 1 : -1, d--) {
        for (x = rounds[d][k + d] - 1; x >= start(d, k); x--)
          pairs.push({ old: xs[x], now: ys[x - k] });
      }
      return pairs.reverse();
    }
  }
  const pairs = [];
  for (let at = 0; at < a.length && a[at] === b[at]; at++) pairs.push({ old: at, now: at });
  return pairs;
}

/**
 * Runs of lines, each either the same on both sides or replaced.
 * @param {number[]} a
 * @param {number[]} b
 */
export function hunks(a, b) {
  /** @type {{same: boolean, old: number[], now: number[]}[]} */
  const found = [];
  /** @param {number} from @param {number} to */
  const range = (from, to) => Array.from({ length: to - from }, (_, at) => from + at);
  let [x, y] = [0, 0];
  for (const { old, now } of [...common(a, b), { old: a.length, now: b.length }]) {
    if (old > x || now > y) found.push({ same: false, old: range(x, old), now: range(y, now) });
    if (old < a.length) {
      if (!found.at(-1)?.same) found.push({ same: true, old: [], now: [] });
      found.at(-1)?.old.push(old);
      found.at(-1)?.now.push(now);
    }
    [x, y] = [old + 1, now + 1];
  }
  return found;
}

/**
 * The words that differ between two lines, and how alike the lines are.
 * @param {string} before
 * @param {string} after
 */
export function changedWords(before, after) {
  const sides = [before, after].map((text) => text.match(/[\p{L}\p{N}_]+|\s+|./gu) ?? []);
  const pairs = sides.some((words) => words.length > 400) ? [] : common(sides[0], sides[1]);
  const solid = sides.map((words) => words.filter((word) => word.trim()).length);
  const likeness =
    (2 * pairs.filter(({ old }) => sides[0][old].trim()).length) / (solid[0] + solid[1]);
  const marks = sides.map((words, side) => {
    const kept = new Set(pairs.map(({ old, now }) => (side ? now : old)));
    /** @type {Marks} */
    const ranges = [];
    let column = 0;
    words.forEach((word, at) => {
      const [start, last] = [column, ranges.at(-1)];
      column += [...word].length;
      if (kept.has(at) || (!at && !word.trim())) return;
      if (last && last[1] === start) last[1] = column;
      else ranges.push([start, column]);
    });
    return likeness < ALIKE ? [] : ranges;
  });
  return { likeness, marks };
}

/**
 * Which replaced line became which, in order. A long run is paired line by line.
 * @param {number[]} old
 * @param {number[]} now
 * @param {(old: number, now: number) => number} likeness
 */
export function paired(old, now, likeness) {
  /** @type {Pair[]} */
  const pairs = [];
  let next = 0;
  for (const [at, line] of old.entries()) {
    let best = at < now.length ? at : -1;
    if (old.length * now.length <= 400) {
      const scores = now.map((other, position) => (position < next ? 0 : likeness(line, other)));
      best = Math.max(...scores) >= ALIKE ? scores.indexOf(Math.max(...scores)) : -1;
    }
    while (next < best) pairs.push({ old: -1, now: now[next++] });
    pairs.push({ old: line, now: best < 0 ? -1 : now[next++] });
  }
  while (next < now.length) pairs.push({ old: -1, now: now[next++] });
  return pairs;
}
