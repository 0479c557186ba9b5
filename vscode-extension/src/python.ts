// Finds a Python that has the language server, or says why there is none.
import { homedir } from "node:os";
import * as path from "node:path";
import * as vscode from "vscode";
import {
  expand,
  faultOf,
  type Host,
  isUntrusted,
  type Launch,
  locate,
  safeEnvironment,
} from "./interpreters";
import { NAME, OPEN_SETTING, type Problem, TRUST, TRY_AGAIN } from "./problems";

export type Python = Launch & { program: string };

const PYTHON_EXTENSION = "ms-python.python";
const ENVIRONMENTS = [".venv", "venv"];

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

const folders = () => vscode.workspace.workspaceFolders?.map((each) => each.uri.fsPath) ?? [];

async function fromSetting(setting: string, host: Host, launch: Launch): Promise<Python | Problem> {
  const name = expand(setting, host);
  const program = locate(name, host);
  const about = `${NAME} cannot start. The setting tirx.pythonPath is "${setting}"`;
  if (program && isUntrusted(program, host)) {
    const message = `${about}, which is in this workspace. Trust the workspace to let it run.`;
    return { message, actions: [TRUST, OPEN_SETTING] };
  }
  const fault = program ? await faultOf(program, launch) : "was not found";
  if (program && !fault) return { program, ...launch };
  const meaning = (program ?? name) === setting ? "" : ` (${program ?? name})`;
  return { message: `${about}${meaning}, which ${fault}.`, actions: [OPEN_SETTING, TRY_AGAIN] };
}

async function bySearching(host: Host, launch: Launch): Promise<Python | Problem> {
  const { isTrusted } = vscode.workspace;
  const own = folders().flatMap((folder) => ENVIRONMENTS.map((name) => path.join(folder, name)));
  const names = [...(isTrusted ? await selected() : []), ...own, "python3", "python"];
  const faults: string[] = [];
  for (const program of new Set(names.map((name) => locate(name, host)))) {
    if (!program || isUntrusted(program, host)) continue;
    const fault = await faultOf(program, launch);
    if (!fault) return { program, ...launch };
    faults.push(`${program} ${fault}.`);
  }
  if (!isTrusted) {
    const where = own.some((name) => locate(name, host))
      ? `${NAME} may not run this workspace's Python.`
      : `${NAME} found no Python with tirx-studio outside this workspace.`;
    const message = `${where} Trust the workspace to check its kernels.`;
    return { message, actions: [TRUST, OPEN_SETTING] };
  }
  const message = [
    `${NAME} found no Python with tirx-studio.`,
    ...faults.slice(0, 1),
    "Install the package with pip, or set tirx.pythonPath to a Python that has it.",
  ];
  return { message: message.join(" "), actions: [OPEN_SETTING, TRY_AGAIN] };
}

/** `neutral` is the folder to run it in, which must have nobody's modules or programs. */
export function findPython(neutral: string): Promise<Python | Problem> {
  const host: Host = {
    isWindows: process.platform === "win32",
    env: process.env,
    home: homedir(),
    workspace: folders()[0],
    untrusted: vscode.workspace.isTrusted ? [] : folders(),
  };
  const launch = { cwd: neutral, env: safeEnvironment(host) };
  const setting = String(vscode.workspace.getConfiguration("tirx").get("pythonPath") ?? "");
  return setting.trim() ? fromSetting(setting, host, launch) : bySearching(host, launch);
}
