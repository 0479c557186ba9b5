// What the header says of the checker and of the run.

/** @import {Program} from "./dom.js" */
import { some } from "./dom.js";

/** @typedef {{text: string, kind: "good" | "partial" | "bad", tab: string, title: string}} Verdict */

/** @type {Record<string, string>} */
const DEVICES = { sim: "simulator", ptx: "simulator, as PTX", cpu: "CPU", cuda: "GPU" };
const WORST_FIRST = ["bad", "partial", "good"];

/** @param {Program} program @returns {Verdict} */
export function checkerVerdict({ findings, problems, unchecked }) {
  const notes = [...findings, ...problems].filter((note) => note.severity === "error");
  const errors = new Set(notes.map(({ code, row }) => `${code} ${row}`)).size;
  if (errors) return { text: some(errors, "error"), kind: "bad", tab: "Code", title: "" };
  if (unchecked) return { text: "partly checked", kind: "partial", tab: "Code", title: unchecked };
  return { text: "checked", kind: "good", tab: "Code", title: "The checker left nothing out." };
}

/** @param {Program} program @returns {Verdict} */
export function runVerdict({ run }) {
  if (!run) return { text: "not run", kind: "partial", tab: "Code", title: "" };
  const title = "On these inputs.";
  return { text: DEVICES[run.device], kind: run.passed ? "good" : "bad", tab: "Result", title };
}

/**
 * The worst of the programs' verdicts, and whose it is. It names the program if they differ.
 * @param {Verdict[]} verdicts
 */
export function worstOf(verdicts) {
  const ranks = verdicts.map(({ kind }) => WORST_FIRST.indexOf(kind));
  const side = ranks.indexOf(Math.min(...ranks));
  const worst = verdicts[side];
  if (verdicts.length === 1) return { ...worst, side };
  const isShared = verdicts.every(({ kind, text }) => kind === worst.kind && text === worst.text);
  const which = ranks[0] === ranks[1] ? "both" : ["first", "second"][side];
  const text = isShared || which !== "both" ? worst.text : verdicts.map((v) => v.text).join("; ");
  return { ...worst, text: `${which}: ${text}`, side };
}
