// The tabs that show one block: its timeline, and its layouts and accesses.

/** @import {Data, Picture, Pictures, Run, State} from "./dom.js" */
/** @import {Ask} from "./hosts.js" */
import { sourceLine } from "./code.js";
import { make, prose, whenEntered } from "./dom.js";
import { gridView } from "./grids.js";
import { reasonOf } from "./hosts.js";
import { leadingTo } from "./notes.js";

/**
 * A view under a box that chooses its block.
 * @param {Run} run
 * @param {Ask} ask
 * @param {(pictures: Pictures) => HTMLElement} draw
 */
export function ofBlock(run, ask, draw) {
  const [box, note, body] = [make("input", "number"), make("span", "quiet"), make("div", "view")];
  const show = () => {
    if (!run.pictures) return;
    const { block, blocks } = run.pictures;
    Object.assign(box, { type: "number", min: "0", max: String(blocks - 1), value: String(block) });
    note.replaceChildren(`of ${blocks.toLocaleString("en")}`);
    body.replaceChildren(draw(run.pictures));
  };
  whenEntered(box, async () => {
    note.replaceChildren("Replaying the run…");
    try {
      run.pictures = await ask({ block: Math.trunc(Number(box.value)) });
      show();
    } catch (problem) {
      box.value = String(run.pictures?.block);
      note.replaceChildren(...prose(reasonOf(problem)));
    }
  });
  show();
  const bar = make("div", "caption", make("label", "", "Block ", box), note);
  return make("main", "stacked", bar, body);
}

/** @param {Data} data @param {Pictures} pictures @param {State} state */
export function layoutsView(data, { layouts, accesses }, state) {
  const [all, detail] = [[...layouts, ...accesses], make("div", "run")];
  /** @param {Picture} picture */
  const keyOf = ({ name, row }) => `${name} ${row}`;
  /** @param {Picture} picture */
  const choose = (picture) => {
    state.picture = keyOf(picture);
    buttons.forEach((button, at) => (button.ariaSelected = String(all[at] === picture)));
    const line = picture.row === null ? [] : [sourceLine(data, data, picture.row)];
    detail.replaceChildren(
      make("p", picture.is_bad ? "bad" : "", ...prose(picture.summary)),
      ...line.map((each) => leadingTo(make("div", "snippet", each), picture.row)),
      make("div", "grids", ...picture.grids.map((grid) => gridView(grid))),
    );
  };
  const buttons = all.map((picture) => {
    const button = make(
      "button",
      "",
      make("small", "quiet", picture.row === null ? "" : String(data.places[picture.row][1])),
      make("span", "name", picture.name),
      make("small", picture.is_bad ? "bad" : "quiet", picture.brief),
    );
    button.role = "tab";
    button.onclick = () => choose(picture);
    return button;
  });
  /** @param {string} title @param {HTMLElement[]} own */
  const section = (title, own) => (own.length ? [make("h3", "quiet", title), ...own] : []);
  const list = make(
    "nav",
    "",
    ...section("Layouts", buttons.slice(0, layouts.length)),
    ...section("Accesses", buttons.slice(layouts.length)),
  );
  const first = all.find((each) => keyOf(each) === state.picture) ?? all.find((e) => e.is_bad);
  if (all.length) choose(first ?? all[0]);
  else detail.append(make("p", "quiet", "This block touches no tensor."));
  return make("main", "", make("aside", "rail roomy", list), make("div", "scroll", detail));
}
