// The status item, which shows the target and lets one choose another.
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
  /^\s*((from|import)\s+(tirx|tvm_tirx|tvm)\b|@Tx?\.(function|jit|prim_func)\b)/m.test(
    document.getText(),
  );

export async function chooseTarget(): Promise<void> {
  const usual = { label: "Default", description: "that of [tool.tirx], else sm_90" };
  const items = Object.entries(TARGETS).map(([label, description]) => ({ label, description }));
  const chosen = await vscode.window.showQuickPick([usual, ...items], { title: "TIRx target" });
  if (!chosen) return;
  const isGlobal = !vscode.workspace.workspaceFolders;
  const value = chosen === usual ? undefined : chosen.label;
  await vscode.workspace.getConfiguration("tirx").update("arch", value, isGlobal);
}

export class Status implements vscode.Disposable {
  isMissing = false;
  private item = vscode.window.createStatusBarItem("tirx", vscode.StatusBarAlignment.Right, 99);
  private listener = vscode.window.onDidChangeActiveTextEditor(() => this.update());

  constructor(private arch: () => string) {
    this.item.name = "TIRx Studio";
  }

  update(): void {
    const [text, tooltip, command] = this.isMissing
      ? ["$(warning) TIRx", "No Python has tirx-studio. Click to look again.", "tirx.restart"]
      : !vscode.workspace.isTrusted
        ? [
            "$(shield) TIRx",
            "Kernels are not run until you trust this workspace.",
            "workbench.trust.manage",
          ]
        : [`$(chip) TIRx: ${this.arch() || "default"}`, "Choose the target", "tirx.chooseTarget"];
    Object.assign(this.item, { text, tooltip, command });
    const document = vscode.window.activeTextEditor?.document;
    if (document && hasTvmScript(document)) this.item.show();
    else if (document) this.item.hide();
  }

  dispose(): void {
    this.item.dispose();
    this.listener.dispose();
  }
}
