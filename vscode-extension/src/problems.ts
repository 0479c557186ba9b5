// Why the server is not running, and what the user can do about it.
import * as vscode from "vscode";

export const NAME = "TIRx Studio";

export type Problem = { message: string; actions: vscode.Command[] };

export const TRUST = { title: "Trust Workspace", command: "workbench.trust.manage" };
export const TRY_AGAIN = { title: "Try Again", command: "tirx.restart" };
export const SHOW_LOG = { title: "Show Log", command: "tirx.showLog" };
export const OPEN_SETTING = { title: "Open Setting", command: "tirx.openPythonSetting" };

/** On the tab whose value counts. In a remote window, the user's own tab does not even list it. */
export async function openPythonSetting(): Promise<void> {
  const query = "tirx.pythonPath";
  let command = vscode.env.remoteName ? "openRemoteSettings" : "openSettings";
  if (vscode.workspace.getConfiguration().inspect(query)?.workspaceValue) {
    command = "openWorkspaceSettings";
  }
  await vscode.commands.executeCommand(`workbench.action.${command}`, { query });
}

export async function explain({ message, actions }: Problem): Promise<void> {
  // The message quotes paths, and a notification would make a link of `[text](command:name)`.
  const chosen = await vscode.window.showWarningMessage(
    message.replaceAll("](", "] ("),
    ...actions,
  );
  if (chosen) await vscode.commands.executeCommand(chosen.command);
}
