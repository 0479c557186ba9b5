import assert from "node:assert/strict";
import * as fs from "node:fs";
import { tmpdir } from "node:os";
import * as path from "node:path";
import { after, test } from "node:test";
import {
  expand,
  faultOf,
  type Host,
  isUntrusted,
  locate,
  safeEnvironment,
} from "../src/interpreters";

const scratch = fs.mkdtempSync(path.join(tmpdir(), "interpreters-"));
after(() => fs.rmSync(scratch, { recursive: true }));

const windows = (PATH: string): Host => ({
  isWindows: true,
  env: { PATH },
  home: "C:\\Users\\me",
  workspace: "C:\\theirs",
  untrusted: ["C:\\theirs"],
});
const posix: Host = { isWindows: false, env: {}, home: "/home/me", workspace: "/w", untrusted: [] };
const everywhere = () => true;

test("on Windows a bare name never means a file of the working folder or the workspace", () => {
  const unsafe = ';.;bin;C:bin;c:\\THEIRS;"C:\\theirs\\.venv\\Scripts";C:\\x\\..\\theirs';
  assert.equal(locate("python", windows(unsafe), everywhere), undefined);
  const host = windows(`${unsafe};"C:\\Program Files\\Python"`);
  for (const name of ["python", "python.exe"]) {
    assert.equal(locate(name, host, everywhere), "C:\\Program Files\\Python\\python.exe");
  }
});

test("a trusted workspace may be on the path", () => {
  const host = { ...windows(".;C:\\theirs\\bin"), untrusted: [] };
  assert.equal(locate("python", host, everywhere), "C:\\theirs\\bin\\python.exe");
});

test("a folder is told from its neighbours and from other drives", () => {
  const host = windows("");
  assert.ok(isUntrusted("C:\\theirs\\..bin\\python.exe", host));
  assert.ok(!isUntrusted("C:\\theirs2\\python.exe", host));
  assert.ok(!isUntrusted("D:\\theirs\\python.exe", host));
});

test("a link into an untrusted folder, or out of it, is untrusted", () => {
  const theirs = path.join(scratch, "theirs");
  fs.mkdirSync(theirs);
  fs.writeFileSync(path.join(theirs, "program"), "");
  fs.symlinkSync(process.execPath, path.join(theirs, "out"));
  fs.symlinkSync(path.join(theirs, "program"), path.join(scratch, "in"));
  fs.symlinkSync(theirs, path.join(scratch, "alias"));
  for (const folder of ["theirs", "alias"]) {
    const host = { ...posix, untrusted: [path.join(scratch, folder)] };
    for (const name of ["theirs/out", "alias/out", "in"]) {
      assert.ok(isUntrusted(path.join(scratch, name), host), `${name} in ${folder}`);
    }
    assert.ok(!isUntrusted(process.execPath, host));
  }
});

test("the server inherits no entry that leads to an untrusted folder", () => {
  const env = { PATH: "/w/bin::/usr/bin", PYTHONPATH: ".:/lib:/w/src", OTHER: "/w" };
  assert.deepEqual(safeEnvironment({ ...posix, env, untrusted: ["/w"] }), {
    PATH: "/usr/bin",
    PYTHONPATH: "/lib",
    OTHER: "/w",
  });
});

test("the setting may have variables, be relative, or name an environment", () => {
  const host = { ...posix, env: { CONDA: "/conda" } };
  const meanings = {
    "~/env/bin/python": "/home/me/env/bin/python",
    "${workspaceFolder}/.venv/bin/python ": "/w/.venv/bin/python",
    "${env:CONDA}/bin/python": "/conda/bin/python",
    "tools/bin/python": "/w/tools/bin/python",
    ".venv": "/w/.venv/bin/python",
  };
  for (const [setting, meaning] of Object.entries(meanings)) {
    assert.equal(
      locate(expand(setting, host), host, (file) => file === meaning),
      meaning,
    );
  }
});

test("a program's fault is named", async () => {
  const faultOfScript = (script: string) => {
    const program = path.join(scratch, "python");
    fs.writeFileSync(program, `#!/bin/sh\n${script}`, { mode: 0o755 });
    return faultOf(program, { cwd: scratch, env: {} });
  };
  assert.equal(await faultOfScript("echo Python 3.12; echo ready"), undefined);
  assert.match(`${await faultOfScript("echo Python 3.12; echo lacking")}`, /lacks the package/);
  assert.match(`${await faultOfScript("echo Python 3.9")}`, /too old: it is Python 3.9, and 3.11/);
  assert.match(`${await faultOfScript("exit 1")}`, /does not run/);
  assert.match(`${await faultOf(scratch, { cwd: scratch, env: {} })}`, /does not run/);
});
