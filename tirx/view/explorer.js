// The explorer's one web view. It draws what `page.py` gives it and knows nothing of compilers.
// User text only ever reaches the page as text nodes.

/**
 * @typedef {[kind: string, text: string][]} Line
 * @typedef {[start: number, end: number][]} Marks
 * @typedef {[sign: string, line: number, marks: Marks]} Row
 * @typedef {{title: string, first: number, lines: number[], origins: (number | null)[]}} Listing
 * @typedef {{severity: string, text: string}} Note
 * @typedef {{name: string, summary: string, ms: number, added: number, removed: number,
 *   remarks: Note[], listing: Listing, rows: Row[]}} Step
 * @typedef {{name: string, dtype: string, shape: number[], written: boolean, low: number | null,
 *   high: number | null, mean: number | null, not_finite: number, corner: string[][],
 *   columns: number, verdict: string, matches: boolean}} Tensor
 * @typedef {{device: string, summary: string, inputs: string, passed: boolean, findings: Note[],
 *   tensors: Tensor[]}} Run
 * @typedef {{kernel: string, registers: number, shared_bytes: number, spilled_bytes: number}} Usage
 * @typedef {{name: string, target: string, source: Listing, steps: Step[], code: Listing[],
 *   resources: Usage[], problems: Note[], run: Run | null, lines: Line[], css: string}} Data
 */

/** @type {Record<string, string>} */
const DEVICES = { sim: "simulator", ptx: "simulator, as PTX", cpu: "CPU", cuda: "GPU" };
const CONTEXT = 4; // unchanged lines kept on each side of a change

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} classes
 * @param {(Node | string | false)[]} children
 */
function make(tag, classes, ...children) {
  const element = document.createElement(tag);
  element.className = classes;
  element.append(...children.filter((child) => child !== false));
  return element;
}

/** Text in which `backticks` mark code. @param {string} text */
function prose(text) {
  return text.split("`").map((part, at) => (at % 2 ? make("code", "", part) : part));
}

/** @param {Note} note */
const noteBox = (note) => make("pre", `note ${note.severity}`, note.text);

/** @param {Line} line @param {Marks} marks Ranges in code points, as Python counts. */
function tokens(line, marks) {
  const cuts = marks.flat();
  const spans = [];
  let column = 0;
  for (const [kind, text] of line) {
    const characters = [...text];
    const end = column + characters.length;
    const edges = [column, ...cuts.filter((cut) => column < cut && cut < end), end];
    for (let at = 1; at < edges.length; at++) {
      const changed = marks.some(([from, to]) => from <= edges[at - 1] && edges[at - 1] < to);
      const piece = characters.slice(edges[at - 1] - column, edges[at] - column).join("");
      spans.push(make("span", changed ? `${kind} changed` : kind, piece));
    }
    column = end;
  }
  return spans;
}

/** @param {Data} data @param {Listing} listing @param {Row} row @param {boolean} signed */
function lineView(data, listing, [sign, at, marks], signed) {
  const line = make(
    "div",
    sign === "+" ? "line added" : sign === "-" ? "line removed" : "line",
    make("span", "gutter", sign === "-" ? "" : String(listing.first + at)),
    signed && make("span", "sign", sign),
    make("span", "", ...tokens(data.lines[listing.lines[at]], marks)),
  );
  if (listing.origins[at]) line.dataset.origin = String(listing.origins[at]);
  return line;
}

/** @param {Listing} listing @returns {Row[]} */
const plainRows = (listing) => listing.lines.map((_, at) => [" ", at, []]);

/** @param {HTMLElement[]} lines */
function scroller(lines) {
  const all = make("div", "lines");
  for (const line of lines) all.append(line); // too many to spread
  return make("div", "scroll", all);
}

/**
 * Buttons of which one is chosen. Arrow keys step through them.
 * @param {string} classes
 * @param {HTMLButtonElement[]} buttons
 * @param {number} initial
 * @param {(at: number) => void} onChoose
 */
function chooser(classes, buttons, initial, onChoose) {
  const list = make("nav", classes, ...buttons);
  list.role = "tablist";
  /** @param {number} chosen */
  const choose = (chosen) => {
    buttons.forEach((button, at) => {
      button.ariaSelected = String(at === chosen);
      button.tabIndex = at === chosen ? 0 : -1;
    });
    onChoose(chosen);
  };
  buttons.forEach((button, at) => {
    button.role = "tab";
    button.onclick = () => choose(at);
    button.onkeydown = (event) => {
      const move = { ArrowDown: 1, ArrowRight: 1, ArrowUp: -1, ArrowLeft: -1 }[event.key];
      if (!move) return;
      event.preventDefault();
      event.stopPropagation();
      buttons[at + move]?.focus();
      buttons[at + move]?.click();
    };
  });
  choose(initial);
  return list;
}

/** A step's diff, with long unchanged runs folded. @param {Data} data @param {number} at */
function diffView(data, at) {
  const { listing, rows } = data.steps[at];
  /** @param {Row} row */
  const draw = (row) =>
    lineView(data, row[0] === "-" ? data.steps[at - 1].listing : listing, row, true);
  if (!rows.length) return scroller(plainRows(listing).map(draw));

  /** @param {number} row */
  const nearChange = (row) =>
    rows.slice(Math.max(row - CONTEXT, 0), row + CONTEXT + 1).some(([sign]) => sign !== " ");
  const shown = [];
  for (let row = 0; row < rows.length;) {
    let end = row;
    while (end < rows.length && !nearChange(end)) end++;
    const hidden = rows.slice(row, end);
    if (hidden.length > CONTEXT) {
      const fold = make("button", "fold", `⋯ ${hidden.length} unchanged lines`);
      fold.onclick = () => fold.replaceWith(...hidden.map(draw));
      shown.push(fold);
      row = end;
    } else {
      shown.push(draw(rows[row++]));
    }
  }
  return scroller(shown);
}

/** @param {Data} data */
function loweringView(data) {
  const pane = make("section", "pane");
  const buttons = data.steps.map((step, at) =>
    make(
      "button",
      at && !step.rows.length ? "quiet" : "",
      make("span", "name", step.name),
      step.remarks.length > 0 && make("small", "function", "ⓘ"),
      step.added > 0 && make("small", "good", `+${step.added}`),
      step.removed > 0 && make("small", "bad", `−${step.removed}`),
    ),
  );
  const rail = chooser("rail", buttons, 0, (at) => {
    const step = data.steps[at];
    const status = at ? `${step.rows.length ? "" : "no change · "}${step.ms} ms` : "";
    pane.replaceChildren(
      make(
        "div",
        "caption",
        make("h3", "", step.name),
        make("p", "", ...prose(step.summary)),
        make("span", "quiet", status),
      ),
      ...step.remarks.map(noteBox),
      diffView(data, at),
    );
  });
  return make("main", "", rail, pane);
}

/** Source and generated code. Pointing at a line lights its counterparts. @param {Data} data */
function codeView(data) {
  const panes = [data.source, ...data.code].map((listing, at) =>
    make(
      "section",
      "pane",
      make(
        "div",
        "caption",
        make("h3", "", listing.title),
        make("span", "quiet", at ? `${listing.lines.length} lines` : ""),
      ),
      scroller(plainRows(listing).map((row) => lineView(data, listing, row, false))),
    ),
  );
  const view = make("main", "code", ...panes);
  view.onpointerover = ({ target }) => {
    const line = target instanceof Element ? target.closest(".line") : null;
    if (!(line instanceof HTMLElement)) return;
    for (const lit of view.querySelectorAll(".lit")) lit.classList.remove("lit");
    for (const scroll of line.dataset.origin ? view.querySelectorAll(".scroll") : []) {
      const matches = scroll.querySelectorAll(`[data-origin="${line.dataset.origin}"]`);
      for (const match of matches) match.classList.add("lit");
      if (matches.length && !scroll.contains(line)) reveal(scroll, matches[0]);
    }
  };
  return view;
}

/**
 * Scroll one pane only; `scrollIntoView` would move the notebook too.
 * @param {Element} scroll
 * @param {Element} line
 */
function reveal(scroll, line) {
  const top = line.getBoundingClientRect().top - scroll.getBoundingClientRect().top;
  if (top < 0 || top > scroll.clientHeight - 40) scroll.scrollTop += top - scroll.clientHeight / 3;
}

/** @param {number | null} value */
const brief = (value) => (value === null ? "–" : String(Number(value.toPrecision(4))));

/** @param {Tensor} tensor */
function heatmap(tensor) {
  const { corner, shape } = tensor;
  const [low, high] = [tensor.low ?? 0, tensor.high ?? 0];
  const canvas = make("canvas", "");
  [canvas.width, canvas.height] = [corner[0].length, corner.length];
  const cell = Math.min(22, 420 / canvas.width, 200 / canvas.height);
  canvas.style.width = `${canvas.width * cell}px`;
  canvas.style.height = `${Math.max(canvas.height * cell, 22)}px`;
  const pen = canvas.getContext("2d");
  corner.forEach((row, y) =>
    row.forEach((text, x) => {
      if (!pen) return;
      const share = (Number(text) - low) / (high - low || 1);
      const colour = `oklch(${0.33 + 0.59 * share} 0.13 ${285 - 185 * share})`;
      pen.fillStyle = Number.isFinite(share) ? colour : "#e5484d";
      pen.fillRect(x, y, 1, 1);
    }),
  );

  const isWhole = corner.flat().length === shape.reduce((a, b) => a * b, 1);
  const idle = isWhole ? "Point at an element." : "Point at an element. Only the start is drawn.";
  const readout = make("code", "quiet", idle);
  canvas.onpointerleave = () => (readout.textContent = idle);
  canvas.onpointermove = ({ offsetX, offsetY }) => {
    const x = Math.floor((offsetX / canvas.clientWidth) * canvas.width);
    const y = Math.floor((offsetY / canvas.clientHeight) * canvas.height);
    let rest = y * tensor.columns + x;
    const index = [];
    for (const extent of [...shape].reverse()) {
      index.unshift(rest % extent);
      rest = Math.floor(rest / extent);
    }
    const value = corner[y]?.[x];
    readout.textContent = value ? `${tensor.name}[${index.join(", ")}] = ${value}` : idle;
  };
  return [canvas, readout];
}

/** @param {Tensor} tensor */
function tensorCard(tensor) {
  /** @param {string} label @param {string} value */
  const figure = (label, value) =>
    make("span", "", make("span", "quiet", `${label} `), make("code", "", value));
  return make(
    "article",
    "card",
    make(
      "h3",
      "",
      tensor.name,
      make("code", "quiet", `${tensor.dtype}[${tensor.shape.join(", ")}]`),
      make("span", "chip", tensor.written ? "output" : "input"),
    ),
    make(
      "p",
      "figures",
      figure("min", brief(tensor.low)),
      figure("mean", brief(tensor.mean)),
      figure("max", brief(tensor.high)),
      tensor.not_finite > 0 && make("span", "bad", `${tensor.not_finite} not finite`),
    ),
    ...(tensor.corner.length ? heatmap(tensor) : []),
    tensor.verdict !== "" &&
      make("p", tensor.matches ? "good" : "bad", `${tensor.matches ? "✓" : "✗"} ${tensor.verdict}`),
  );
}

/** @param {Run} run */
function runView(run) {
  const body = make(
    "div",
    "run",
    make("p", "", run.summary, make("span", "quiet", ` Inputs: ${run.inputs}.`)),
    ...run.findings.map(noteBox),
    make("div", "cards", ...run.tensors.map(tensorCard)),
  );
  return make("main", "", make("div", "scroll", body));
}

/** Follow JupyterLab's or VS Code's theme, and otherwise the system's. @param {HTMLElement} root */
function followTheme(root) {
  const update = () => {
    const { jpThemeLight, vscodeThemeKind } = document.body.dataset;
    const light = jpThemeLight ? jpThemeLight === "true" : vscodeThemeKind?.includes("light");
    root.style.colorScheme = light === undefined ? "light dark" : light ? "light" : "dark";
  };
  new MutationObserver(update).observe(document.body, { attributes: true });
  update();
}

/** @param {Usage} usage */
function usageChip(usage) {
  const parts = [`${usage.registers} registers`];
  if (usage.shared_bytes) parts.push(`${usage.shared_bytes} B shared`);
  if (usage.spilled_bytes) parts.push(`${usage.spilled_bytes} B spilled`);
  const chip = make("span", "chip", parts.join(" · "));
  chip.title = usage.kernel;
  return chip;
}

/** Draw the explorer in `host`. @param {HTMLElement} host @param {Data} data */
export function render(host, data) {
  const { run } = data;
  /** @type {[string, HTMLElement][]} */
  const views = [["Lowering", loweringView(data)]];
  if (data.code.length) views.push([data.code.map((c) => c.title).join(" & "), codeView(data)]);
  if (run) views.push(["Result", runView(run)]);

  const root = make("div", "explorer", ...data.problems.map(noteBox), views[0][1]);
  const buttons = views.map(([title]) => make("button", "", title));
  const tabs = chooser("tabs", buttons, 0, (at) => root.lastChild?.replaceWith(views[at][1]));
  root.prepend(
    make(
      "header",
      "",
      make("h2", "", data.name),
      make("span", "chip", data.target),
      tabs,
      ...data.resources.map(usageChip),
      run !== null &&
        make(
          "span",
          `chip ${run.passed ? "good" : "bad"}`,
          `${run.passed ? "✓" : "✗"} ${DEVICES[run.device]}`,
        ),
    ),
  );
  followTheme(root);
  host.dataset.mounted = "";
  host.dataset.lmSuppressShortcuts = "true"; // or JupyterLab takes the arrow keys
  (host.shadowRoot ?? host.attachShadow({ mode: "open" })).replaceChildren(
    make("style", "", data.css),
    root,
  );
}
