// Starts `tirx lsp`, and starts it again when trust or the interpreter changes.

import * as vscode from "vscode";
import { LanguageClient } from "vscode-languageclient/node";
import { findPython, SAFE_PATH } from "./python";

const NAME = "TIRx Studio";
const IMPORTS_TVMSCRIPT = /^\s*(from|import)\s+(tirx|tvm_tirx)\b/m;

let client: LanguageClient | undefined;
let isMissing = false;
let restarting = Promise.resolve();

async function start(outputChannel: vscode.LogOutputChannel): Promise<void> {
  await deactivate();
  const command = await findPython();
  isMissing = !command;
  if (!command) {
    vscode.workspace.textDocuments.forEach(explainIfMissing);
    return;
  }
  const args = [SAFE_PATH, "-m", "tirx", "lsp", ...(vscode.workspace.isTrusted ? ["--trust"] : [])];
  const documentSelector = ["file", "untitled"].map((scheme) => ({ scheme, language: "python" }));
  client = new LanguageClient("tirx", NAME, { command, args }, { documentSelector, outputChannel });
  await client.start();
}

/** Said once, and only to someone who has opened a kernel. */
async function explainIfMissing(document: vscode.TextDocument): Promise<void> {
  if (!isMissing || !IMPORTS_TVMSCRIPT.test(document.getText())) return;
  isMissing = false;
  const message = `${NAME} found no Python 3.11+ with tirx-studio. Install it, or name the Python that has it.`;
  if (await vscode.window.showWarningMessage(message, "Open Setting")) {
    await vscode.commands.executeCommand("workbench.action.openSettings", "tirx.pythonPath");
  }
}

export async function activate(context: vscode.ExtensionContext): Promise<void> {
  const log = vscode.window.createOutputChannel(NAME, { log: true });
  // One at a time, or two changes in a row would leave two servers.
  const restart = () =>
    (restarting = restarting.then(() => start(log)).catch((error) => log.error(String(error))));
  context.subscriptions.push(
    log,
    vscode.commands.registerCommand("tirx.restart", restart),
    vscode.workspace.onDidGrantWorkspaceTrust(restart),
    vscode.workspace.onDidOpenTextDocument(explainIfMissing),
    vscode.workspace.onDidChangeConfiguration((change) => {
      if (change.affectsConfiguration("tirx")) void restart();
    }),
  );
  await restart();
}

export async function deactivate(): Promise<void> {
  const running = client;
  client = undefined;
  if (running?.needsStop()) await running.stop();
}
