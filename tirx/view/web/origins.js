// Where a value came from, as a tree. What the page does not carry is asked for when it is opened.

/** @import {Origin} from "./dom.js" */
import { make, prose } from "./dom.js";
import { reasonOf } from "./hosts.js";
import { leadingTo } from "./notes.js";

const OPEN_AT_FIRST = 24; // rows

/** @param {Origin} root @param {(path: number[]) => Promise<Origin>} find */
export function originTree(root, find) {
  /** @type {Set<Origin>} */
  const opened = new Set();
  /** @type {Map<Origin, string>} */
  const notes = new Map();
  const element = make("div", "origin");
  element.role = "tree";
  for (let [pending, rows] = [[root], 1]; pending.length && rows < OPEN_AT_FIRST;) {
    const [next, ...rest] = pending;
    if (next.inputs) opened.add(next);
    rows += next.inputs?.length ?? 0;
    pending = [...rest, ...(next.inputs ?? [])];
  }

  /** @param {Origin} origin @param {number[]} path */
  const toggle = async (origin, path) => {
    if (!opened.delete(origin)) opened.add(origin);
    if (origin.inputs === null) {
      notes.set(origin, "Replaying the run…");
      draw();
      try {
        Object.assign(origin, await find(path));
        notes.delete(origin);
      } catch (problem) {
        notes.set(origin, reasonOf(problem));
      }
    }
    draw();
    /** @type {HTMLElement | null} */ (element.querySelector(`[data-path="${path}"]`))?.focus();
  };

  /** @param {number} depth @param {(Node | string | false)[]} parts */
  const row = (depth, ...parts) => {
    const made = make("div", "step", ...parts);
    made.style.setProperty("--depth", String(depth));
    return made;
  };

  /** @param {Origin} origin @param {number[]} path @param {number} depth @returns {HTMLElement[]} */
  const rowsOf = (origin, path, depth) => {
    const [isOpen, isLeaf] = [opened.has(origin), origin.inputs?.length === 0];
    const twisty = make("button", "twisty", isLeaf ? "" : isOpen ? "▾" : "▸");
    [twisty.disabled, twisty.ariaLabel] = [isLeaf, `The inputs of ${origin.name}`];
    twisty.dataset.path = String(path);
    twisty.onclick = () => toggle(origin, path);
    const story = make("span", origin.isLost ? "bad" : "quiet", ...prose(origin.story));
    story.title = origin.code;
    const value = make("code", "", `${origin.name} = ${origin.values}`);
    const own = row(depth, twisty, value, leadingTo(story, origin.row));
    own.role = "treeitem";
    if (!isLeaf) own.ariaExpanded = String(isOpen);
    if (!isOpen) return [own];
    const inputs = origin.inputs ?? [];
    const note = notes.get(origin) ?? (origin.hasMore ? "Only its first inputs follow." : "");
    return [
      own,
      ...(note ? [row(depth + 1, make("span", "quiet", ...prose(note)))] : []),
      // A sum's own last value goes under it and not within it, or the tree would run off the page.
      ...inputs.flatMap((input, at) => {
        const isEarlier = input.name === origin.name && at === inputs.length - 1;
        return rowsOf(input, [...path, at], isEarlier ? depth : depth + 1);
      }),
    ];
  };
  const draw = () => element.replaceChildren(...rowsOf(root, [], 0));
  draw();
  return element;
}
