// What the status item and the panels need to know of files and notebook cells.
import * as vscode from "vscode";

const TVMSCRIPT =
  /^[ \t]*((from|import)[ \t]+(tirx|tvm_tirx|tvm|tirx_kernels|gt4py)\b|@(Tx?\.(function|jit|prim_func)|txl\.kernel)\b|%%tirx\b)/m;

/** The server spells a URI in its own way. */
export const canonical = (uri: string) => vscode.Uri.parse(uri).toString();

/** The cells of a notebook count as one file. */
export const isSameFile = (one: string, other: string) =>
  vscode.Uri.parse(one).fsPath === vscode.Uri.parse(other).fsPath;

/** A guess, for when there is no server to ask. A cell may have its import in another. */
export function hasTvmScript(document: vscode.TextDocument): boolean {
  const notebook = vscode.workspace.notebookDocuments
    .map((each) => each.getCells().map((cell) => cell.document))
    .find((cells) => cells.includes(document));
  return (notebook ?? [document]).some(
    (each) => each.languageId === "python" && TVMSCRIPT.test(each.getText()),
  );
}

/** Also the cell that is selected, while the keyboard is not in it. */
export function activeDocument(): vscode.TextDocument | undefined {
  const { activeTextEditor, activeNotebookEditor: editor } = vscode.window;
  return activeTextEditor?.document ?? editor?.notebook.getCells(editor.selection)[0]?.document;
}

export function whenPythonIsOpen(): Promise<void> {
  return new Promise((resolve) => {
    const look = () => {
      if (!vscode.workspace.textDocuments.some((each) => each.languageId === "python")) return;
      listener.dispose();
      resolve();
    };
    const listener = vscode.workspace.onDidOpenTextDocument(look);
    look();
  });
}

/** An untitled file is plain text until it is named. Each is made Python once: the user may object. */
export function recognizeUntitledKernels(): vscode.Disposable {
  const recognized = new WeakSet<vscode.TextDocument>();
  return vscode.workspace.onDidChangeTextDocument(({ document }) => {
    if (!document.isUntitled || document.languageId !== "plaintext") return;
    if (recognized.has(document) || !TVMSCRIPT.test(document.getText())) return;
    recognized.add(document);
    void vscode.languages.setTextDocumentLanguage(document, "python");
  });
}
