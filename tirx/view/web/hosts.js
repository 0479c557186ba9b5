// What a view needs of the page that it is in: its theme, and a way to ask Python.

import { make } from "./dom.js";

/** @typedef {(question: object) => Promise<any>} Ask It fails with the reason, if there is no answer. */

/** Follow JupyterLab's or VS Code's theme, and otherwise the system's. @param {HTMLElement} root */
export function followTheme(root) {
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

/** @param {HTMLElement} host @param {string} css @param {Node[]} parts */
export function mount(host, css, ...parts) {
  host.tabIndex = -1;
  host.dataset.mounted = "";
  host.dataset.lmSuppressShortcuts = "true"; // or JupyterLab takes the arrow keys
  const shadow = host.shadowRoot ?? host.attachShadow({ mode: "open" });
  if (shadow.activeElement && document.hasFocus()) host.focus({ preventScroll: true });
  shadow.replaceChildren(make("style", "", css), ...parts);
}

/** @param {{problem?: string} | null | undefined} answer @param {string} otherwise */
export function accepted(answer, otherwise) {
  if (!answer || answer.problem) throw new Error(answer?.problem ?? otherwise);
  return answer;
}

/**
 * Our JupyterLab extension hears the event, and puts a promise of the answer in it.
 * @param {HTMLElement} host
 * @param {string | undefined} channel
 * @param {string} otherwise What to do where nothing answers.
 * @returns {Ask}
 */
export const notebookAsk = (host, channel, otherwise) => async (question) => {
  const detail = { channel, question, answer: undefined };
  if (channel) host.dispatchEvent(new CustomEvent("tirx-ask", { detail, bubbles: true }));
  return accepted(await detail.answer, otherwise);
};

/** @param {unknown} problem */
export const reasonOf = (problem) => (problem instanceof Error ? problem.message : String(problem));
