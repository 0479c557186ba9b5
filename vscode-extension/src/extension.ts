// Starts `tirx lsp`, and starts it again when trust or the interpreter changes.
import * as vscode from "vscode";
import { LanguageClient, type LanguageClientOptions } from "vscode-languageclient/node";
import { Panels, type View } from "./panels";
import { findPython, pythonEnvironments, SAFE_PATH } from "./python";
import { chooseTarget, type Engine, hasTvmScript, Status, type Verdict } from "./status";

const NAME = "TIRx Studio";

let client: LanguageClient | undefined;
let isUnexplained = false;
let restarting = Promise.resolve();

const arch = () => vscode.workspace.getConfiguration("tirx").get<string>("arch", "");

async function start(log: vscode.LogOutputChannel, panels: Panels, status: Status): Promise<void> {
  await deactivate();
  const command = await findPython();
  isUnexplained = status.isMissing = !command;
  status.update();
  if (!command) {
    vscode.workspace.textDocuments.forEach(explainIfMissing);
    return;
  }
  log.info(`Starting the server with ${command}`);
  const args = [SAFE_PATH, "-m", "tirx", "lsp", ...(vscode.workspace.isTrusted ? ["--trust"] : [])];
  const options: LanguageClientOptions = {
    documentSelector: [
      ...["file", "untitled"].map((scheme) => ({ scheme, language: "python" })),
      { notebook: "*", language: "python" },
    ],
    outputChannel: log,
    initializationOptions: () => ({ managesTrust: true, showsEngine: true, arch: arch() }),
    middleware: {
      // The server's own lens opens a browser. Here the explorer has a panel.
      executeCommand: (_, [uri, line, view]) => panels.show(view, uri, line),
    },
  };
  client = new LanguageClient("tirx", NAME, { command, args }, options);
  client.onNotification("tirx/engine", (engine: Engine) => status.setEngine(engine));
  client.onNotification("tirx/verdict", (verdict: Verdict) => status.setVerdict(verdict));
  await client.start();
}

/** Said once, and only to someone who has opened a kernel. */
async function explainIfMissing(document: vscode.TextDocument): Promise<void> {
  if (!isUnexplained || !hasTvmScript(document)) return;
  isUnexplained = false;
  const message =
    `${NAME} found no Python 3.11+ with tirx-studio. ` +
    "Install it with pip and restart the server, or name the Python that has it.";
  const choice = await vscode.window.showWarningMessage(message, "Open Setting", "Restart");
  if (choice === "Restart") await vscode.commands.executeCommand("tirx.restart");
  else if (choice) {
    await vscode.commands.executeCommand("workbench.action.openSettings", "tirx.pythonPath");
  }
}

export async function activate(context: vscode.ExtensionContext): Promise<void> {
  const log = vscode.window.createOutputChannel(NAME, { log: true });
  const [panels, status] = [new Panels(context.extensionUri, () => client), new Status(arch)];
  // One at a time, or two changes in a row would leave two servers.
  const restart = () =>
    (restarting = restarting
      .then(() => start(log, panels, status))
      .catch((error) => log.error(String(error))));
  const show = (view: View) => () => {
    const editor = vscode.window.activeTextEditor;
    return (
      editor && panels.show(view, editor.document.uri.toString(), editor.selection.active.line)
    );
  };
  const commands = {
    showLowering: show("lowering"),
    showPtx: show("ptx"),
    runKernel: show("run"),
    chooseTarget,
    showLog: () => log.show(),
    restart,
  };
  context.subscriptions.push(
    log,
    panels,
    status,
    ...Object.entries(commands).map(([name, run]) =>
      vscode.commands.registerCommand(`tirx.${name}`, run),
    ),
    vscode.workspace.onDidGrantWorkspaceTrust(restart),
    vscode.workspace.onDidOpenTextDocument(explainIfMissing),
    vscode.workspace.onDidChangeConfiguration(async (change) => {
      if (change.affectsConfiguration("tirx.pythonPath")) await restart();
      else if (change.affectsConfiguration("tirx.arch")) {
        status.update();
        const settings = { tirx: { arch: arch() } };
        await client?.sendNotification("workspace/didChangeConfiguration", { settings });
        panels.refreshAll();
      }
    }),
  );
  await restart();
  (await pythonEnvironments())?.onDidChangeActiveEnvironmentPath(
    restart,
    null,
    context.subscriptions,
  );
}

export async function deactivate(): Promise<void> {
  const running = client;
  client = undefined;
  if (running?.needsStop()) await running.stop();
}
