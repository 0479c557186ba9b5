// The explorer beside the editor. A panel follows the cursor, and is drawn again as one types.
import { randomUUID } from "node:crypto";
import * as vscode from "vscode";
import type { LanguageClient } from "vscode-languageclient/node";
import type { Data } from "../../tirx/view/web/dom.js";
import { hasTvmScript } from "./status";

const VIEWS = {
  lowering: { title: "Lowering", state: { tab: "Lowering" } },
  ptx: { title: "PTX", state: { tab: "Code", panes: ["CUDA", "PTX", "C"] } },
  run: { title: "Result", state: { tab: "Result" } },
};
const IDLE = 400; // milliseconds without an edit, before a panel is drawn again

export type View = keyof typeof VIEWS;
type Place = { uri: string; line: number };
type Reply = { data?: Data; places?: Place[]; code?: string; message?: string };
type Client = () => LanguageClient | undefined;

class Panel {
  readonly panel: vscode.WebviewPanel;
  private places: Place[] = [];
  private cursor?: Place;
  private timer?: NodeJS.Timeout;
  private latest = 0;
  private loaded: Promise<unknown>;

  constructor(
    private view: View,
    root: vscode.Uri,
    private client: Client,
  ) {
    const dist = vscode.Uri.joinPath(root, "dist");
    const beside = { viewColumn: vscode.ViewColumn.Beside, preserveFocus: true };
    const options = {
      enableScripts: true,
      retainContextWhenHidden: true,
      localResourceRoots: [dist],
    };
    this.panel = vscode.window.createWebviewPanel("tirx", VIEWS[view].title, beside, options);
    const [{ webview }, nonce] = [this.panel, randomUUID()];
    this.loaded = new Promise((resolve) =>
      webview.onDidReceiveMessage(({ row }) =>
        row === undefined ? resolve(null) : this.jump(row),
      ),
    );
    const policy = `default-src 'none'; style-src 'unsafe-inline'; script-src 'nonce-${nonce}'`;
    const script = webview.asWebviewUri(vscode.Uri.joinPath(dist, "webview.js"));
    webview.html = `<!doctype html><meta http-equiv="Content-Security-Policy" content="${policy}">
      <body><script nonce="${nonce}" src="${script}"></script></body>`;
    this.panel.onDidDispose(() => (this.latest++, clearTimeout(this.timer)));
  }

  async load(cursor = this.cursor): Promise<void> {
    if (!cursor) return;
    const request = ++this.latest;
    this.cursor = cursor;
    const asked = this.client()?.sendRequest<Reply>("tirx/explore", {
      ...cursor,
      run: this.view === "run",
    });
    const reply: Reply = (await asked?.catch(() => undefined)) ?? {
      message: "the server is not running",
    };
    await this.loaded;
    if (request !== this.latest) return;
    if (reply.code === "outdated" && this.view !== "run") return this.later();
    if (reply.data && reply.places) {
      this.places = reply.places;
      this.panel.title = `${VIEWS[this.view].title}: ${reply.data.name}`;
    }
    await this.panel.webview.postMessage({ ...reply, state: VIEWS[this.view].state });
    this.follow(this.cursor, false);
  }

  /** A run may be long, or use the GPU, so only a command starts one. */
  later(): void {
    clearTimeout(this.timer);
    if (this.view !== "run") this.timer = setTimeout(() => void this.load(), IDLE);
  }

  edited(uri: vscode.Uri): void {
    if (this.cursor && vscode.Uri.parse(this.cursor.uri).fsPath === uri.fsPath) this.later();
  }

  /** On a line of another kernel, the panel turns to that one. */
  follow(cursor: Place, mayTurn: boolean): void {
    const uri = vscode.Uri.parse(cursor.uri).toString();
    const row = this.places.findIndex(
      (at) => at.line === cursor.line && vscode.Uri.parse(at.uri).toString() === uri,
    );
    if (row >= 0) void this.panel.webview.postMessage({ row });
    if (!mayTurn) return;
    this.cursor = cursor;
    if (row < 0) this.later();
  }

  private async jump(row: number): Promise<void> {
    const { uri, line } = this.places[row];
    const document = await vscode.workspace.openTextDocument(vscode.Uri.parse(uri));
    const shown = vscode.window.visibleTextEditors.find((editor) => editor.document === document);
    const { lineNumber, firstNonWhitespaceCharacterIndex } = document.lineAt(
      Math.min(line, document.lineCount - 1),
    );
    const start = new vscode.Position(lineNumber, firstNonWhitespaceCharacterIndex);
    const viewColumn = shown?.viewColumn ?? vscode.ViewColumn.One;
    await vscode.window.showTextDocument(document, {
      viewColumn,
      selection: new vscode.Range(start, start),
    });
  }
}

export class Panels implements vscode.Disposable {
  private open = new Map<View, Panel>();
  private listeners = [
    vscode.workspace.onDidChangeTextDocument(({ document }) =>
      this.open.forEach((panel) => panel.edited(document.uri)),
    ),
    vscode.workspace.onDidSaveTextDocument(() => this.refreshAll()),
    vscode.window.onDidChangeTextEditorSelection(({ textEditor: { document }, selections }) => {
      const cursor = { uri: document.uri.toString(), line: selections[0].active.line };
      this.open.forEach((panel) => panel.follow(cursor, hasTvmScript(document)));
    }),
  ];

  constructor(
    private root: vscode.Uri,
    private client: Client,
  ) {}

  async show(view: View, uri: string, line: number): Promise<void> {
    let panel = this.open.get(view);
    if (panel) panel.panel.reveal(undefined, true);
    else {
      this.open.set(view, (panel = new Panel(view, this.root, this.client)));
      panel.panel.onDidDispose(() => this.open.delete(view));
    }
    await panel.load({ uri, line });
  }

  refreshAll(): void {
    this.open.forEach((panel) => panel.later());
  }

  dispose(): void {
    for (const each of this.listeners) each.dispose();
    this.open.forEach(({ panel }) => panel.dispose());
  }
}
