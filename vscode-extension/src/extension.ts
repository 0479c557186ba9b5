// Joins the server, the status item, the panels and the debugger to VS Code's commands and events.
import * as vscode from "vscode";
import { Debugging } from "./debugging";
import { recognizeUntitledKernels, whenPythonIsOpen } from "./documents";
import type { View } from "./panel";
import { Panels } from "./panels";
import { NAME, openPythonSetting } from "./problems";
import { pythonEnvironments } from "./python";
import { arch, Server } from "./server";
import { chooseTarget, Status } from "./status";

let server: Server | undefined;

export function activate(context: vscode.ExtensionContext): void {
  const log = vscode.window.createOutputChannel(NAME, { log: true });
  const [panels, status] = [new Panels(context.extensionUri, () => server?.client), new Status()];
  const debugging = new Debugging(context.extensionUri);
  server = new Server(context.extensionPath, log, {
    onState: (problem) => status.reset(problem),
    onEngine: (engine) => status.setEngine(engine),
    onVerdict: (verdict) => {
      status.setVerdict(verdict);
      if (!verdict.isDone) panels.checkStarted(verdict.uris);
    },
    onLens: (uri, line, view) =>
      view === "debug" ? debugging.start({ uri, line }) : panels.show(view as View, { uri, line }),
  });
  const restart = () => server?.restart();
  const commands = {
    showLowering: () => panels.showAtCursor("lowering"),
    showPtx: () => panels.showAtCursor("ptx"),
    runKernel: () => panels.showAtCursor("run"),
    debugKernel: () =>
      vscode.debug.startDebugging(undefined, {
        type: "tirx",
        request: "launch",
        name: "Debug kernel",
      }),
    chooseThread: () => debugging.chooseThread(),
    showMachine: () => debugging.showMachine(),
    chooseTarget,
    openPythonSetting,
    explain: () => status.explain(),
    showLog: () => log.show(),
    restart,
  };
  context.subscriptions.push(
    log,
    panels,
    debugging,
    status,
    recognizeUntitledKernels(),
    ...Object.entries(commands).map(([name, run]) =>
      vscode.commands.registerCommand(`tirx.${name}`, run),
    ),
    vscode.workspace.onDidGrantWorkspaceTrust(restart),
    vscode.workspace.onDidChangeWorkspaceFolders(restart),
    vscode.workspace.onDidChangeConfiguration(async (change) => {
      if (change.affectsConfiguration("tirx.pythonPath")) await restart();
      else if (change.affectsConfiguration("tirx.arch")) {
        status.update();
        panels.targetChanged();
        const settings = { tirx: { arch: arch() } };
        await server?.client?.sendNotification("workspace/didChangeConfiguration", { settings });
      }
    }),
  );
  void whenPythonIsOpen().then(async () => {
    await restart();
    const environments = await pythonEnvironments();
    environments?.onDidChangeActiveEnvironmentPath(restart, null, context.subscriptions);
  });
}

export const deactivate = () => server?.stop();
