import assert from "node:assert/strict";
import { test } from "node:test";
import { moved } from "../src/lines";

const edit = (from: number[], to: number[], text: string) => ({
  range: { start: { line: from[0], character: from[1] }, end: { line: to[0], character: to[1] } },
  text,
});

const CASES = {
  "lines added above": [7, edit([1, 3], [1, 3], "\n\r\n")],
  "lines removed above": [3, edit([1, 0], [3, 0], "")],
  "Enter at its start": [6, edit([5, 0], [5, 0], "\n")],
  "Enter at its end": [5, edit([5, 9], [5, 9], "\n")],
  "joined to the line above": [4, edit([4, 9], [5, 0], "")],
  "removed with its neighbours": [3, edit([3, 0], [8, 0], "")],
  "the whole text replaced": [5, edit([0, 0], [9, 0], "\n".repeat(9))],
  "lines added below": [5, edit([6, 0], [6, 0], "\n")],
} as const;

for (const [name, [line, made]] of Object.entries(CASES)) {
  test(`line 5 after ${name}`, () => assert.equal(moved(5, [made]), line));
}

test("several cursors", () => {
  const edits = [8, 4, 2].map((line) => edit([line, 1], [line, 1], "\n"));
  assert.equal(moved(5, edits), 7);
});
