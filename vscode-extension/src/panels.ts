// The open panels, one for each view, and the events that concern them.
import * as path from "node:path";
import * as vscode from "vscode";
import { hasTvmScript } from "./documents";
import type { Place } from "./pages";
import { type Client, Panel, type View } from "./panel";

const cursorOf = ({ document, selection }: vscode.TextEditor) => ({
  uri: document.uri.toString(),
  line: selection.active.line,
});

export class Panels implements vscode.Disposable {
  private open = new Map<View, Panel>();
  private listeners = [
    vscode.workspace.onDidChangeTextDocument(({ document, contentChanges }) => {
      if (document.languageId !== "python" || !contentChanges.length) return;
      this.open.forEach((panel) => panel.edited(document.uri.toString(), contentChanges));
    }),
    vscode.workspace.onDidSaveTextDocument((document) => this.saved(document)),
    vscode.window.onDidChangeTextEditorSelection(({ textEditor: editor }) =>
      this.open.forEach((panel) => panel.follow(cursorOf(editor), hasTvmScript(editor.document))),
    ),
  ];

  constructor(
    private root: vscode.Uri,
    private client: Client,
  ) {}

  async show(view: View, place: Place): Promise<void> {
    let panel = this.open.get(view);
    if (panel) panel.panel.reveal(undefined, true);
    else {
      this.open.set(view, (panel = new Panel(view, this.root, this.client)));
      panel.panel.onDidDispose(() => this.open.delete(view));
    }
    await panel.show(place);
  }

  /** While a panel has the keyboard, no editor is active, so the one beside it is meant. */
  async showAtCursor(view: View): Promise<void> {
    const { activeTextEditor, visibleTextEditors } = vscode.window;
    const editor = [activeTextEditor, ...visibleTextEditors].find(
      (each) => each?.document.languageId === "python",
    );
    if (editor) await this.show(view, cursorOf(editor));
    else void vscode.window.showInformationMessage("Put the cursor in a kernel first.");
  }

  /** The server checks a file again whenever it, its imports or its settings change. */
  checkStarted(uris: string[]): void {
    for (const panel of this.open.values()) {
      if (uris.some((uri) => panel.isOf(uri))) panel.checkStarted();
    }
  }

  targetChanged(): void {
    this.open.forEach((panel) => panel.changed("the target was changed"));
  }

  /** Any module may be one that only `example` imports, of which the server's check knows nothing. */
  private saved({ uri, languageId }: vscode.TextDocument): void {
    if (languageId !== "python") return;
    for (const panel of this.open.values()) {
      if (!panel.isOf(uri.toString())) panel.changed(`${path.basename(uri.fsPath)} was saved`);
    }
  }

  dispose(): void {
    for (const each of this.listeners) each.dispose();
    this.open.forEach(({ panel }) => panel.dispose());
  }
}
