// The status item: the engine, the target, which a click changes, and how far the check got.
import * as vscode from "vscode";

const TARGETS = {
  sm_75: "Turing: T4, RTX 20",
  sm_80: "Ampere: A100",
  sm_86: "Ampere: A10, RTX 30",
  sm_89: "Ada: L4, L40, RTX 40",
  sm_90: "Hopper: H100, H200",
  sm_90a: "Hopper, with wgmma",
  sm_100a: "Blackwell: B200, with tcgen05",
  sm_120: "Blackwell: RTX 50",
};

export const hasTvmScript = (document: vscode.TextDocument) =>
  document.languageId === "python" &&
  /^\s*((from|import)\s+(tirx|tvm_tirx|tvm|tirx_kernels)\b|@(Tx?\.(function|jit|prim_func)|txl\.kernel)\b)/m.test(
    document.getText(),
  );

export async function chooseTarget(): Promise<void> {
  const usual = { label: "Default", description: "that of [tool.tirx], else each kernel's own" };
  const items = Object.entries(TARGETS).map(([label, description]) => ({ label, description }));
  const chosen = await vscode.window.showQuickPick([usual, ...items], { title: "TIRx target" });
  if (!chosen) return;
  const isGlobal = !vscode.workspace.workspaceFolders;
  const value = chosen === usual ? undefined : chosen.label;
  await vscode.workspace.getConfiguration("tirx").update("arch", value, isGlobal);
}

/** What builds some documents, such as "Apache TVM 0.27.0", or why nothing can. */
export type Engine = { uris: string[]; engine: string; problem: string };

/** The check of some documents' present text. `unchecked` has a message for each place left out. */
export type Verdict = { uris: string[]; isDone: boolean; errors: number; unchecked: string[] };

const MOST_PLACES = 6;

function summary({ isDone, errors, unchecked }: Verdict): [string, string] {
  if (!isDone) return ["$(ellipsis) checking", ""];
  if (errors) return [`$(error) ${errors} error${errors > 1 ? "s" : ""}`, ""];
  if (!unchecked.length) return ["$(pass) checked", "No errors, and nothing was left out."];
  const shown = unchecked.slice(0, MOST_PLACES).map((message) => message.split("\n")[0]);
  const more = unchecked.length > MOST_PLACES ? [`and ${unchecked.length - MOST_PLACES} more`] : [];
  return ["$(color-mode) partly checked", [...shown, ...more].join("\n")];
}

export class Status implements vscode.Disposable {
  isMissing = false;
  private engines = new Map<string, Engine>();
  private verdicts = new Map<string, Verdict>();
  private item = vscode.window.createStatusBarItem("tirx", vscode.StatusBarAlignment.Right, 99);
  private listener = vscode.window.onDidChangeActiveTextEditor(() => this.update());

  constructor(private arch: () => string) {
    this.item.name = "TIRx Studio";
  }

  setEngine(engine: Engine): void {
    for (const uri of engine.uris) this.engines.set(vscode.Uri.parse(uri).toString(), engine);
    this.update();
  }

  setVerdict(verdict: Verdict): void {
    for (const uri of verdict.uris) this.verdicts.set(vscode.Uri.parse(uri).toString(), verdict);
    this.update();
  }

  private describe(document?: vscode.TextDocument): [string, string, string] {
    if (this.isMissing) {
      return ["$(warning) TIRx", "No Python has tirx-studio. Click to look again.", "tirx.restart"];
    }
    if (!vscode.workspace.isTrusted) {
      const why = "Kernels are not run until you trust this workspace.";
      return ["$(shield) TIRx", why, "workbench.trust.manage"];
    }
    const uri = document?.uri.toString() ?? "";
    const { engine, problem } = this.engines.get(uri) ?? {};
    if (problem) return ["$(warning) TIRx: no engine", problem, "tirx.restart"];
    const verdict = this.verdicts.get(uri);
    const [state, details] = verdict ? summary(verdict) : [];
    const text = [`$(chip) TIRx: ${this.arch() || "default"}`, engine, state];
    const tooltip = [details, "Click to choose the target."];
    return [
      text.filter(Boolean).join(" · "),
      tooltip.filter(Boolean).join("\n\n"),
      "tirx.chooseTarget",
    ];
  }

  update(): void {
    const document = vscode.window.activeTextEditor?.document;
    const [text, tooltip, command] = this.describe(document);
    Object.assign(this.item, { text, tooltip, command });
    if (document && hasTvmScript(document)) this.item.show();
    else if (document) this.item.hide();
  }

  dispose(): void {
    this.item.dispose();
    this.listener.dispose();
  }
}
