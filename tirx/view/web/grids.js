// A table of coloured cells: a matrix, a layout, or the banks of an access.

/** @import {Grid} from "./dom.js" */
import { make } from "./dom.js";

/** Neighbours get hues that are far apart. @param {number} number */
const hueOf = (number) => (number * 137.5) % 360;

/** @param {Grid} grid @param {(row: number, column: number) => void} [onPick] */
export function gridView({ title, rows, columns, cells, palette }, onPick) {
  const table = make("table", `grid ${palette}`);
  const head = table.createTHead().insertRow();
  head.append(make("th", ""), ...columns.map((label) => make("th", "", label)));
  const body = table.createTBody();
  const places = rows.map((label) => {
    const row = body.insertRow();
    row.append(make("th", "", label));
    return columns.map(() => row.insertCell());
  });
  for (const [row, column, text, shade, isBad] of cells) {
    const cell = places[row][column];
    cell.textContent = text;
    cell.className = `${shade === null ? "" : "shaded"} ${isBad ? "clash" : ""}`;
    cell.style.setProperty("--shade", String(palette === "hue" ? hueOf(shade ?? 0) : shade));
    if (onPick) cell.onclick = () => onPick(row, column);
  }
  table.classList.toggle("pickable", Boolean(onPick));
  return make("figure", "", make("figcaption", "quiet", title), make("div", "wide", table));
}
