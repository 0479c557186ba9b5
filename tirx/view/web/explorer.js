// The explorer's one web view, for the notebook, the saved page and VS Code. It draws what
// `page.py` gives it and knows nothing of compilers.

/** @import {Data, State} from "./dom.js" */
import { linker } from "./code.js";
import { chooser, make, noteBox, some } from "./dom.js";
import { codeView, compareView, helpersView } from "./linked.js";
import { loweringView } from "./lowering.js";
import { profileView, runView } from "./results.js";

/** @type {Record<string, string>} */
const DEVICES = { sim: "simulator", ptx: "simulator, as PTX", cpu: "CPU", cuda: "GPU" };

/** Follow JupyterLab's or VS Code's theme, and otherwise the system's. @param {HTMLElement} root */
function followTheme(root) {
  const update = () => {
    const { jpThemeLight, vscodeThemeKind } = document.body.dataset;
    const light = jpThemeLight ? jpThemeLight === "true" : vscodeThemeKind?.includes("light");
    root.style.colorScheme = light === undefined ? "light dark" : light ? "light" : "dark";
    if (!root.isConnected && root.childElementCount) watcher.disconnect();
  };
  const watcher = new MutationObserver(update);
  update();
  watcher.observe(document.body, { attributes: true });
}

const MARKS = { good: "✓", partial: "◐", bad: "✗" };

/** An explorer that replaces another with its key opens where that one was. @param {Data} data */
function rememberedState({ key }) {
  /** @type {{tirxStates?: Record<string, State>}} */
  const holder = /** @type {object} */ (globalThis);
  return key ? ((holder.tirxStates ??= {})[key] ??= {}) : {};
}

/**
 * Draw the explorer in `host`.
 * @param {HTMLElement} host
 * @param {Data} data
 * @param {{state?: State, onJump?: (row: number) => void}} options `onJump` is told of clicks.
 */
export function render(host, data, { state = rememberedState(data), onJump } = {}) {
  const { run, other } = data;
  const [root, holder, status] = [make("div", "explorer"), make("div", "view"), make("footer", "")];
  const link = linker(data, status);
  /** @type {Record<string, false | null | (() => HTMLElement)>} */
  const views = {
    Compare: other && (() => compareView(data, other, state)),
    Lowering: () => loweringView(data, state, link),
    Code: () => codeView(data, state, link),
    Helpers: data.helpers.length > 0 && (() => helpersView(data)),
    Result: run && (() => runView(data, run)),
    Profile: run && run.profile.length > 0 && (() => profileView(data, run.profile)),
  };
  /** @type {Record<string, string>} */
  const advice = {
    Lowering: "↑ and ↓ step through the passes, and / searches.",
    Code: "Point at a line to light up its counterparts.",
    Profile: "Counted in the simulator. 4 sectors a request is ideal for floats.",
  };
  const titles = Object.keys(views).filter((title) => views[title]);
  const tabs = chooser("tabs", titles, state.tab ?? location.hash.slice(1), (title) => {
    const view = views[(state.tab = title)];
    if (view) holder.replaceChildren(view());
    status.replaceChildren(advice[title] ?? "");
    status.hidden = !advice[title];
  });

  /** @param {string} text @param {keyof typeof MARKS} kind @param {string} tab @param {string} title */
  const verdict = (text, kind, tab, title = "") => {
    const chip = make("button", `chip ${kind}`, `${MARKS[kind]} ${text}`);
    chip.title = title;
    chip.onclick = () => tabs.choose(tab);
    return chip;
  };
  const errors = data.findings.filter((note) => note.severity === "error").length;
  const checked = () => {
    if (errors) return verdict(some(errors, "error"), "bad", "Code");
    if (data.unchecked) return verdict("partly checked", "partial", "Code", data.unchecked);
    const hasFailed = data.problems.some((note) => note.severity === "error");
    return !hasFailed && verdict("checked", "good", "Code", "The checker left nothing out.");
  };
  followTheme(root);
  root.append(
    make(
      "header",
      "",
      make("h2", "", data.name),
      make("span", "chip", data.target),
      tabs.element,
      checked(),
      run &&
        verdict(DEVICES[run.device], run.passed ? "good" : "bad", "Result", "On these inputs."),
    ),
    ...data.problems.slice(0, 2).map(noteBox),
    holder,
    status,
  );
  root.onpointerover = link.point;
  root.onclick = (event) => {
    const [row] = data.chains[Number(link.lineOf(event)?.dataset.origin ?? 0)];
    if (row !== undefined && !getSelection()?.toString()) onJump?.(row);
  };
  host.dataset.mounted = "";
  host.dataset.lmSuppressShortcuts = "true"; // or JupyterLab takes the arrow keys
  const shadow = host.shadowRoot ?? host.attachShadow({ mode: "open" });
  shadow.replaceChildren(make("style", "", data.css), link.style, root);
  return {
    /** Light up what a row of the source became. @param {number} row */
    follow: (row) => link.light(data.source.origins[row] ?? 0, null),
  };
}
