// Runs inside a panel: hosts the explorer, and passes cursor moves and clicks along.
import type { State } from "../../tirx/view/web/dom.js";
import { render } from "../../tirx/view/web/explorer.js";

declare function acquireVsCodeApi(): { postMessage(message: object): void };

const editor = acquireVsCodeApi();
const [banner, host] = [document.createElement("p"), document.createElement("div")];
document.body.style.cssText = "display: flex; flex-direction: column; height: 100vh; padding: 0";
banner.style.cssText =
  "margin: 0; padding: 8px 14px; background: var(--vscode-editorWidget-background)";
banner.role = "status";
banner.textContent = "Compiling…";
host.style.cssText = "flex: 1; min-height: 0; --height: 100%; --frame: 0; --radius: 0";
document.body.append(banner, host);

let state: State | undefined;
let explorer: ReturnType<typeof render> | undefined;

window.addEventListener("message", ({ data: message }) => {
  if (message.row !== undefined) return explorer?.follow(message.row);
  // While the file is broken, the last picture stays, dimmed.
  banner.hidden = Boolean(message.data);
  banner.textContent = `${explorer ? "Out of date" : "Nothing to show"}: ${message.message}.`;
  host.style.opacity = message.data ? "" : "0.5";
  if (!message.data) return;
  state ??= message.state;
  explorer = render(host, message.data, { state, onJump: (row) => editor.postMessage({ row }) });
});
editor.postMessage({});
