// Starts `tirx dap` for F5 and the Debug lens, and shows the stopped machine beside the editor.
import * as vscode from "vscode";
import { explorerPanel, jumpTo, type Place } from "./pages";
import { NAME } from "./problems";
import { findPython } from "./python";
import { arch } from "./server";
import type { FromPage, ToPage } from "./webview";

const TYPE = "tirx";

const ourSession = () => {
  const session = vscode.debug.activeDebugSession;
  return session?.type === TYPE ? session : undefined;
};

const configurationFor = ({ uri, line }: Place): vscode.DebugConfiguration => ({
  type: TYPE,
  request: "launch",
  name: "Debug kernel",
  program: vscode.Uri.parse(uri).fsPath,
  line: line + 1,
});

export class Debugging implements vscode.Disposable {
  private panel?: vscode.WebviewPanel;
  private places: Place[] = [];
  private listeners = [
    vscode.debug.registerDebugAdapterDescriptorFactory(TYPE, {
      createDebugAdapterDescriptor: () => this.adapter(),
    }),
    vscode.debug.registerDebugConfigurationProvider(TYPE, {
      resolveDebugConfiguration: (_, given) => this.completed(given),
    }),
    vscode.debug.registerDebugAdapterTrackerFactory(TYPE, {
      createDebugAdapterTracker: (session) => ({
        onDidSendMessage: ({ event }) => event === "stopped" && void this.draw(session),
        onWillStopSession: () => this.post({ kind: "busy", text: "The run has ended." }),
      }),
    }),
    vscode.debug.onDidChangeActiveDebugSession(() => ourSession() && void this.draw(ourSession())),
  ];

  constructor(private root: vscode.Uri) {}

  async start(place: Place): Promise<void> {
    const folder = vscode.workspace.getWorkspaceFolder(vscode.Uri.parse(place.uri));
    await vscode.debug.startDebugging(folder, configurationFor(place));
  }

  private async adapter(): Promise<vscode.DebugAdapterExecutable> {
    if (!vscode.workspace.isTrusted) {
      throw new Error("Debugging runs the file, so the workspace has to be trusted.");
    }
    const found = await findPython(this.root.fsPath);
    if (!("program" in found)) throw new Error(found.message);
    const options = { cwd: found.cwd, env: found.env as Record<string, string> };
    return new vscode.DebugAdapterExecutable(found.program, ["-P", "-m", "tirx", "dap"], options);
  }

  /** F5 with no `launch.json` debugs the kernel at the cursor. */
  private completed(given: vscode.DebugConfiguration): vscode.DebugConfiguration | undefined {
    const editor = vscode.window.activeTextEditor;
    if (!given.program) {
      if (editor?.document.uri.scheme !== "file" || editor.document.languageId !== "python") {
        void vscode.window.showInformationMessage("Put the cursor in a saved kernel first.");
        return undefined;
      }
      const cursor = { uri: editor.document.uri.toString(), line: editor.selection.active.line };
      given = { ...configurationFor(cursor), ...given };
    }
    // With nothing to stop it, a clean run would be over before anyone saw it.
    const hasBreakpoints = vscode.debug.breakpoints.some((each) => each.enabled);
    return { arch: arch(), stopOnEntry: !hasBreakpoints && !given.noDebug, ...given };
  }

  async chooseThread(): Promise<void> {
    const session = ourSession();
    const prompt = "Any of block, warp and lane, or a thread of the block";
    const options = { title: `${NAME}: Choose Thread`, prompt, value: "block 0 warp 0 lane 0" };
    const expression = session && (await vscode.window.showInputBox(options));
    if (!session || !expression) return;
    try {
      await session.customRequest("evaluate", { expression, context: "repl" });
    } catch (problem) {
      void vscode.window.showErrorMessage((problem as Error).message);
    }
  }

  showMachine(): void {
    if (this.panel) return this.panel.reveal(undefined, true);
    this.panel = explorerPanel("Machine", this.root, (message) => void this.heard(message));
    this.panel.onDidDispose(() => (this.panel = undefined));
  }

  private async heard(message: FromPage): Promise<void> {
    if (message.kind === "ready") await this.draw(ourSession());
    else if (message.kind === "jump") await jumpTo(this.places[message.row]);
    else if (message.kind === "ask") {
      this.post({
        kind: "answer",
        id: message.id,
        answer: await ask(ourSession(), message.question),
      });
    }
  }

  private async draw(session?: vscode.DebugSession): Promise<void> {
    if (!this.panel) return;
    const data = await ask(session, {});
    if (data.problem) return this.post({ kind: "busy", text: `Nothing to show: ${data.problem}.` });
    this.places = data.sourceLines.map(([path, line]: [string, number]) => ({
      uri: vscode.Uri.file(path).toString(),
      line: line - 1,
    }));
    this.post({ kind: "paused", data });
  }

  private post(message: ToPage): void {
    void this.panel?.webview.postMessage(message);
  }

  dispose(): void {
    for (const each of [...this.listeners, this.panel]) each?.dispose();
  }
}

async function ask(session: vscode.DebugSession | undefined, question: object) {
  try {
    return (
      (await session?.customRequest("tirx/view", question)) ?? {
        problem: "no kernel is being debugged",
      }
    );
  } catch (problem) {
    return { problem: (problem as Error).message };
  }
}
