// Finds a Python that has the language server.

import { execFile } from "node:child_process";
import * as path from "node:path";
import { promisify } from "node:util";
import * as vscode from "vscode";

/** Keeps the working folder, whose files may not be trusted, off Python's import path. */
export const SAFE_PATH = "-P";

function candidates(): string[] {
  const folders = vscode.workspace.workspaceFolders?.map((folder) => folder.uri.fsPath) ?? [];
  const chosen = vscode.workspace.getConfiguration("tirx").get<string>("pythonPath");
  if (chosen) {
    return [path.basename(chosen) === chosen ? chosen : path.resolve(folders[0] ?? "", chosen)];
  }
  const inside = process.platform === "win32" ? "Scripts/python.exe" : "bin/python";
  // A workspace's own interpreter is the workspace's code.
  const local = vscode.workspace.isTrusted ? folders.map((f) => path.join(f, ".venv", inside)) : [];
  return [...local, "python3", "python"];
}

export async function findPython(): Promise<string | undefined> {
  const probe = "import importlib.util as u, sys; sys.exit(u.find_spec('tirx_lsp') is None)";
  for (const python of candidates()) {
    try {
      await promisify(execFile)(python, [SAFE_PATH, "-c", probe], { timeout: 20_000 });
      return python;
    } catch {
      continue;
    }
  }
  return undefined;
}
