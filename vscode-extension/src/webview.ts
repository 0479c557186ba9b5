// Runs inside a panel: hosts the explorer or the debugger's view, and passes cursor moves and clicks along.
import { renderDebugger } from "../../tirx/view/web/debugger.js";
import { type Data, make, type Paused, prose, type State } from "../../tirx/view/web/dom.js";
import { render } from "../../tirx/view/web/explorer.js";
import { accepted } from "../../tirx/view/web/hosts.js";

export type ToPage =
  | { kind: "draw"; data: Data; state: State }
  | { kind: "paused"; data: Paused }
  | { kind: "answer"; id: number; answer: object }
  | { kind: "follow"; row: number }
  | { kind: "busy"; text: string }
  | { kind: "stale"; reason: string; canRun: boolean };
export type FromPage =
  | { kind: "ready" }
  | { kind: "again" }
  | { kind: "jump"; row: number }
  | { kind: "ask"; id: number; question: object };

declare function acquireVsCodeApi(): { postMessage(message: FromPage): void };

const STYLE = `
  body { display: flex; flex-direction: column; height: 100vh; padding: 0; }
  .host { flex: 1; min-height: 0; --height: 100%; --frame: 0; --radius: 0; }
  .banner { display: flex; align-items: center; gap: 12px; padding: 8px 14px;
    color: var(--vscode-foreground); background: var(--vscode-editorWidget-background); }
  .banner[hidden] { display: none; }
  .banner:not([hidden]) + .host { opacity: 0.6; filter: grayscale(1); }
  .banner.stale { background: var(--vscode-inputValidation-warningBackground);
    border-bottom: 1px solid var(--vscode-inputValidation-warningBorder); }
  .banner span { flex: 1; overflow-wrap: anywhere; }
  .banner button { padding: 4px 12px; border: 0; border-radius: 2px; font: inherit; cursor: pointer;
    color: var(--vscode-button-foreground); background: var(--vscode-button-background); }
`;

const editor = acquireVsCodeApi();
const [banner, host] = [make("div", "banner"), make("div", "host")];
const again = make("button", "", "Run again");
again.onclick = () => editor.postMessage({ kind: "again" });
banner.role = "status";
document.body.append(make("style", "", STYLE), banner, host);

let state: State | undefined;
let explorer: ReturnType<typeof render> | undefined;
const look = {};
const waiting: ((answer: object) => void)[] = [];
const onJump = (row: number) => editor.postMessage({ kind: "jump", row });

async function ask(question: object) {
  const answer = new Promise<object>((resolve) => waiting.push(resolve));
  editor.postMessage({ kind: "ask", id: waiting.length - 1, question });
  return accepted(await answer, "");
}

/** Under a banner the last picture stays, with no colour, so that its green ticks claim nothing. */
function say(classes: string, ...parts: Node[]): void {
  banner.className = `banner ${classes}`;
  banner.replaceChildren(...parts);
  banner.hidden = false;
}

window.addEventListener("message", ({ data: message }: MessageEvent<ToPage>) => {
  switch (message.kind) {
    case "follow":
      return explorer?.follow(message.row);
    case "busy":
      return say("", make("span", "", message.text));
    case "stale": {
      const heading = make("strong", "", explorer ? "Stale: " : "Nothing to show: ");
      say("stale", make("span", "", heading, ...prose(`${message.reason}.`)));
      if (message.canRun) banner.append(again);
      return;
    }
    case "answer":
      return waiting[message.id](message.answer);
    case "paused":
      banner.hidden = true;
      return renderDebugger(host, message.data, { ask, look, onJump });
    case "draw":
      banner.hidden = true;
      state ??= message.state;
      explorer = render(host, message.data, { state, onJump, ask });
  }
});
editor.postMessage({ kind: "ready" });
