// A panel that hosts our web view, and the way from its rows to the editor.
import { randomUUID } from "node:crypto";
import * as vscode from "vscode";
import type { FromPage } from "./webview";

export type Place = { uri: string; line: number };

export function explorerPanel(
  title: string,
  root: vscode.Uri,
  onMessage: (message: FromPage) => void,
): vscode.WebviewPanel {
  const dist = vscode.Uri.joinPath(root, "dist");
  const beside = { viewColumn: vscode.ViewColumn.Beside, preserveFocus: true };
  const options = {
    enableScripts: true,
    retainContextWhenHidden: true,
    localResourceRoots: [dist],
  };
  const panel = vscode.window.createWebviewPanel("tirx", title, beside, options);
  const [{ webview }, nonce] = [panel, randomUUID()];
  webview.onDidReceiveMessage(onMessage);
  const policy = `default-src 'none'; style-src 'unsafe-inline'; script-src 'nonce-${nonce}'`;
  const script = webview.asWebviewUri(vscode.Uri.joinPath(dist, "webview.js"));
  webview.html = `<!doctype html><meta http-equiv="Content-Security-Policy" content="${policy}">
    <body><script nonce="${nonce}" src="${script}"></script></body>`;
  return panel;
}

export async function jumpTo({ uri, line }: Place): Promise<void> {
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
