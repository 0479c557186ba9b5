// Turns the name of a Python into the path of a program that is safe to run, and tries it.
import { execFile } from "node:child_process";
import * as fs from "node:fs";
import * as path from "node:path";

const OLDEST = [3, 11];

/** Where we run. `untrusted` has the folders from which nothing may be run or imported. */
export type Host = {
  isWindows: boolean;
  env: NodeJS.ProcessEnv;
  home: string;
  workspace?: string;
  untrusted: string[];
};

export type Launch = { cwd: string; env: NodeJS.ProcessEnv };

const pathsOf = (host: Host) => (host.isWindows ? path.win32 : path.posix);

function attempt<T>(action: () => T): T | undefined {
  try {
    return action();
  } catch {
    return undefined;
  }
}

/** Links count both ways: a `.venv/bin/python` leads out of its folder, yet runs that one's code. */
export function isUntrusted(file: string, host: Host): boolean {
  const paths = pathsOf(host);
  const real = (name: string) => attempt(() => fs.realpathSync.native(name)) ?? name;
  const names = [file, real(file), real(paths.dirname(file))];
  const holds = (folder: string, name: string) => {
    const way = paths.relative(folder, name);
    return way.split(paths.sep)[0] !== ".." && !paths.isAbsolute(way);
  };
  return host.untrusted.some((folder) =>
    names.some((name) => holds(folder, name) || holds(real(folder), name)),
  );
}

/** The entries of PATH or PYTHONPATH, less those that depend on the working folder or on trust. */
export function safeEntries(variable: string, host: Host): string[] {
  const paths = pathsOf(host);
  return (host.env[variable] ?? "")
    .split(paths.delimiter)
    .map((entry) => (host.isWindows ? entry.replaceAll('"', "") : entry))
    .filter((entry) => paths.isAbsolute(entry) && !isUntrusted(entry, host));
}

export function safeEnvironment(host: Host): NodeJS.ProcessEnv {
  const safe = (variable: string) => safeEntries(variable, host).join(pathsOf(host).delimiter);
  return { ...host.env, PATH: safe("PATH"), PYTHONPATH: safe("PYTHONPATH") };
}

export function expand(setting: string, host: Host): string {
  return setting
    .trim()
    .replace(/^~(?=$|[\\/])|\$\{userHome\}/g, () => host.home)
    .replace(/\$\{workspaceFolder\}/g, (whole) => host.workspace ?? whole)
    .replace(/\$\{env:(\w+)\}/g, (whole, name) => host.env[name] ?? whole);
}

// Not `stat`, which fails on the links that the Microsoft Store puts on the path.
const isPresent = (file: string) => Boolean(attempt(() => fs.lstatSync(file)));

/**
 * The absolute path of a program, given by its name, its path or its environment's folder.
 * We search the path ourselves, because Windows would look in the working folder first.
 */
export function locate(name: string, host: Host, exists = isPresent): string | undefined {
  const paths = pathsOf(host);
  const program = host.isWindows && !/\.exe$/i.test(name) ? `${name}.exe` : name;
  const inside = host.isWindows ? ["Scripts/python.exe", "python.exe"] : ["bin/python"];
  const local = [...inside.map((each) => paths.join(name, each)), program].map((each) =>
    paths.resolve(host.workspace ?? host.home, each),
  );
  const isBare = paths.basename(name) === name && !name.startsWith(".");
  const onPath = () => safeEntries("PATH", host).map((folder) => paths.join(folder, program));
  return (isBare ? onPath() : local).find(exists);
}

// Any Python can run this, however old.
const PROBE = `
import sys
print("Python %d.%d" % sys.version_info[:2])
if sys.version_info >= (${OLDEST}):
    import importlib.util
    print("ready" if importlib.util.find_spec("tirx_lsp") else "lacking")
`;

/** What keeps a program from running the server, as the end of a sentence about it. */
export function faultOf(python: string, launch: Launch): Promise<string | undefined> {
  return new Promise((resolve) =>
    execFile(python, ["-c", PROBE], { ...launch, timeout: 20_000 }, (error, output) => {
      const [version] = output.match(/^Python \d+\.\d+/m) ?? [];
      if (/^ready\s*$/m.test(output)) resolve(undefined);
      else if (/^lacking\s*$/m.test(output)) resolve("lacks the package tirx-studio");
      else if (error?.killed) resolve("does not answer");
      else if (!version || error) resolve("does not run as a Python");
      else resolve(`is too old: it is ${version}, and ${OLDEST.join(".")} or later is needed`);
    }),
  );
}
