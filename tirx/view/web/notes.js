// Findings and other diagnostics, as text that wraps and that leads to its line.

/** @import {Note, Place, Program} from "./dom.js" */
import { make, prose } from "./dom.js";

/** Mark an element so that a click on it leads to a row of the source. @param {HTMLElement} element @param {number | null} row */
export function leadingTo(element, row) {
  if (row !== null) element.dataset.row = String(row);
  return element;
}

/** @param {Place} place */
function placeLine({ where, line: [before, marked, after], label, row }) {
  return leadingTo(
    make(
      row === null ? "div" : "button",
      "place",
      make("span", "where", where),
      make("code", "", before, make("span", "marked", marked), after),
      label && make("span", "quiet", ...prose(label)),
    ),
    row,
  );
}

/** @param {Note} note */
export function noteBox({ severity, code, message, help, places, row }) {
  const box = make(
    "div",
    `note ${severity}`,
    make("p", "", make("code", "kind", `${severity}[${code}]`), ": ", ...prose(message)),
    ...places.map(placeLine),
    help && make("p", "", make("code", "quiet", "help"), ": ", ...prose(help)),
  );
  return leadingTo(box, row);
}

/**
 * What the compiler, the run and the checker say of a row, once for each code, errors first.
 * @param {Program} program
 * @param {number} row
 */
export function notesAt({ problems, run, findings }, row) {
  const all = [...problems, ...(run?.findings ?? []), ...findings];
  const notes = all.filter((note) => note.row === row);
  return notes
    .filter((note) => notes.find(({ code }) => code === note.code) === note)
    .sort((a, b) => Number(b.severity === "error") - Number(a.severity === "error"));
}
