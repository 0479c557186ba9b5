// Finds a Python that has the language server.

import { execFile } from "node:child_process";
import * as path from "node:path";
import { promisify } from "node:util";
import * as vscode from "vscode";

/** Keeps the working folder, whose files may not be trusted, off Python's import path. */
export const SAFE_PATH = "-P";

const PYTHON_EXTENSION = "ms-python.python";

/** The part of the Python extension's API that we use. */
interface Environments {
  getActiveEnvironmentPath(): { path: string };
  resolveEnvironment(path: unknown): Promise<{ executable: { uri?: vscode.Uri } } | undefined>;
  onDidChangeActiveEnvironmentPath: vscode.Event<unknown>;
}

export async function pythonEnvironments(): Promise<Environments | undefined> {
  try {
    const extension = vscode.extensions.getExtension(PYTHON_EXTENSION);
    return (await extension?.activate())?.environments;
  } catch {
    return undefined;
  }
}

async function selected(): Promise<string[]> {
  const environments = await pythonEnvironments();
  const active = await environments?.resolveEnvironment(environments.getActiveEnvironmentPath());
  return active?.executable.uri ? [active.executable.uri.fsPath] : [];
}

async function candidates(): Promise<string[]> {
  const folders = vscode.workspace.workspaceFolders?.map((folder) => folder.uri.fsPath) ?? [];
  const chosen = vscode.workspace.getConfiguration("tirx").get<string>("pythonPath");
  if (chosen) {
    return [path.basename(chosen) === chosen ? chosen : path.resolve(folders[0] ?? "", chosen)];
  }
  const inside = process.platform === "win32" ? "Scripts/python.exe" : "bin/python";
  // A workspace's own interpreter is the workspace's code.
  const local = vscode.workspace.isTrusted
    ? [...(await selected()), ...folders.map((folder) => path.join(folder, ".venv", inside))]
    : [];
  return [...local, "python3", "python"];
}

export async function findPython(): Promise<string | undefined> {
  const probe = "import importlib.util as u, sys; sys.exit(u.find_spec('tirx_lsp') is None)";
  for (const python of await candidates()) {
    try {
      await promisify(execFile)(python, [SAFE_PATH, "-c", probe], { timeout: 20_000 });
      return python;
    } catch {
      continue;
    }
  }
  return undefined;
}
