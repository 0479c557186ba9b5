// The status item: the engine, the target, which a click changes, and how far the check got.
import * as vscode from "vscode";
import { activeDocument, canonical, hasTvmScript } from "./documents";
import { explain, NAME, type Problem, TRUST } from "./problems";
import { arch, type Engine, type Verdict } from "./server";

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

export async function chooseTarget(): Promise<void> {
  const usual = { label: "Default", description: "that of [tool.tirx], else each kernel's own" };
  const items = Object.entries(TARGETS).map(([label, description]) => ({ label, description }));
  const chosen = await vscode.window.showQuickPick([usual, ...items], { title: "TIRx target" });
  if (!chosen) return;
  const isGlobal = !vscode.workspace.workspaceFolders;
  const value = chosen === usual ? undefined : chosen.label;
  await vscode.workspace.getConfiguration("tirx").update("arch", value, isGlobal);
}

const MOST_PLACES = 6;
const IDLE = 500; // milliseconds without an edit, before the text is looked at again

function summary({ isDone, errors, unchecked, hasKernels }: Verdict): [string, string] {
  if (!isDone) return ["$(ellipsis) checking", ""];
  if (errors) return [`$(error) ${errors} error${errors > 1 ? "s" : ""}`, ""];
  if (!hasKernels && !unchecked.length) {
    return ["no kernels", "A helper function is checked with the kernels that call it."];
  }
  if (!unchecked.length) return ["$(pass) checked", "No errors, and nothing was left out."];
  const shown = unchecked.slice(0, MOST_PLACES).map((message) => message.split("\n")[0]);
  const more = unchecked.length > MOST_PLACES ? [`and ${unchecked.length - MOST_PLACES} more`] : [];
  return ["$(color-mode) partly checked", [...shown, ...more].join("\n")];
}

export class Status implements vscode.Disposable {
  private problem?: Problem;
  private isExplained = false;
  private engines = new Map<string, Engine>();
  private verdicts = new Map<string, Verdict>();
  private timer?: NodeJS.Timeout;
  private item = vscode.window.createStatusBarItem("tirx", vscode.StatusBarAlignment.Right, 99);
  private listeners = [
    vscode.window.onDidChangeActiveTextEditor(() => this.update()),
    vscode.window.onDidChangeActiveNotebookEditor(() => this.update()),
    vscode.workspace.onDidOpenTextDocument(() => this.later()), // or given another language
    vscode.workspace.onDidCloseTextDocument(({ uri }) => this.forget(uri)),
    vscode.workspace.onDidChangeTextDocument(({ document, contentChanges }) => {
      if (document.languageId !== "python" || !contentChanges.length) return;
      this.verdicts.delete(document.uri.toString()); // another comes, if it still has a kernel
      this.later();
    }),
  ];

  constructor() {
    this.item.name = NAME;
  }

  /** For a new server, or for the lack of one. */
  reset(problem?: Problem): void {
    [this.problem, this.isExplained] = [problem, false];
    this.engines.clear();
    this.verdicts.clear();
    this.update();
  }

  setEngine(engine: Engine): void {
    for (const uri of engine.uris) this.engines.set(canonical(uri), engine);
    this.update();
  }

  setVerdict(verdict: Verdict): void {
    for (const uri of verdict.uris) this.verdicts.set(canonical(uri), verdict);
    this.update();
  }

  explain(): void {
    this.isExplained = true;
    if (this.problem) void explain(this.problem);
  }

  /** Only someone who is looking at a kernel sees the item, or is told of a problem. */
  update(): void {
    const document = activeDocument();
    if (!document) {
      // It stays while a panel has the keyboard.
      if (!vscode.window.visibleTextEditors.length) this.item.hide();
      return;
    }
    const uri = document.uri.toString();
    if (!this.verdicts.has(uri) && !hasTvmScript(document)) return this.item.hide();
    const [text, tooltip, command] = this.describe(uri);
    Object.assign(this.item, { text, tooltip, command });
    this.item.show();
    if (!this.isExplained) this.explain();
  }

  private later(): void {
    clearTimeout(this.timer);
    this.timer = setTimeout(() => this.update(), IDLE);
  }

  private forget(uri: vscode.Uri): void {
    this.engines.delete(uri.toString());
    this.verdicts.delete(uri.toString());
  }

  private describe(uri: string): [string, string, string] {
    if (this.problem && !this.problem.actions.includes(TRUST)) {
      return ["$(warning) TIRx: not running", this.problem.message, "tirx.explain"];
    }
    if (!vscode.workspace.isTrusted) {
      const why = "Kernels are not run until you trust this workspace.";
      return ["$(shield) TIRx: needs trust", why, TRUST.command];
    }
    const { engine, problem } = this.engines.get(uri) ?? {};
    if (problem) return ["$(warning) TIRx: no engine", problem, "tirx.restart"];
    const verdict = this.verdicts.get(uri);
    const [state, details] = verdict ? summary(verdict) : [];
    const text = [`$(chip) TIRx: ${arch() || "default"}`, engine, state];
    const tooltip = [details, "Click to choose the target."];
    return [
      text.filter(Boolean).join(" · "),
      tooltip.filter(Boolean).join("\n\n"),
      "tirx.chooseTarget",
    ];
  }

  dispose(): void {
    clearTimeout(this.timer);
    for (const each of [this.item, ...this.listeners]) each.dispose();
  }
}
