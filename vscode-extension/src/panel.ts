// The explorer beside the editor. A panel follows the cursor, and is drawn again as one types.
import type * as vscode from "vscode";
import type { LanguageClient } from "vscode-languageclient/node";
import type { Data } from "../../tirx/view/web/dom.js";
import { canonical, isSameFile } from "./documents";
import { type Edit, moved } from "./lines";
import { explorerPanel, jumpTo, type Place } from "./pages";
import type { ToPage } from "./webview";

const VIEWS = {
  lowering: { title: "Lowering", state: { tab: "Lowering" } },
  ptx: { title: "PTX", state: { tab: "Code", panes: ["CUDA", "PTX", "C"] } },
  run: { title: "Result", state: { tab: "Result" } },
};
const IDLE = 400; // milliseconds without an edit or a move, before the server is asked

export type View = keyof typeof VIEWS;
export type Client = () => LanguageClient | undefined;
type Reply = { data?: Data; places?: Place[]; code?: string; message?: string };

const rowOf = (place: Place, places: Place[] = []) =>
  places.findIndex((at) => at.line === place.line && canonical(at.uri) === place.uri);

export class Panel {
  readonly panel: vscode.WebviewPanel;
  /** The line that names the kernel. For a factory's, it is the call's, which is not a row. */
  private anchor?: Place;
  private cursor?: Place;
  private places: Place[] = [];
  private name = "";
  private change?: string; // the first since the server was last asked
  private isLoading = false;
  private timer?: NodeJS.Timeout;
  private latest = 0;
  private loaded: Promise<unknown>;

  constructor(
    private view: View,
    root: vscode.Uri,
    private client: Client,
  ) {
    let onReady: (value: null) => void;
    this.loaded = new Promise((resolve) => (onReady = resolve));
    this.panel = explorerPanel(VIEWS[view].title, root, (message) => {
      if (message.kind === "jump") void jumpTo(this.places[message.row]);
      else if (message.kind === "again") void this.show();
      else if (message.kind === "ask") void this.answer(message.id, message.question);
      else onReady(null);
    });
    this.panel.onDidDispose(() => (this.latest++, clearTimeout(this.timer)));
  }

  /** The kernel at a place, or the same one again. */
  async show(anchor = this.anchor): Promise<void> {
    if (!anchor) return;
    clearTimeout(this.timer);
    this.anchor = { ...anchor, uri: canonical(anchor.uri) };
    this.cursor = undefined;
    this.post({ kind: "busy", text: this.view === "run" ? "Running…" : "Compiling…" });
    await this.load();
  }

  isOf(uri: string): boolean {
    return Boolean(this.anchor && isSameFile(this.anchor.uri, uri));
  }

  edited(uri: string, edits: readonly Edit[]): void {
    const shift = (at: Place) =>
      canonical(at.uri) === uri ? { ...at, line: moved(at.line, edits) } : at;
    this.anchor &&= shift(this.anchor);
    this.cursor &&= shift(this.cursor);
    this.places = this.places.map(shift);
    if (this.isOf(uri)) this.changed("the code was edited");
  }

  /** A run may be long, or use the GPU, so only the user starts one. */
  changed(what: string): void {
    this.change ??= what;
    if (this.view !== "run") this.later();
    else if (!this.isLoading) this.markStale(this.change);
  }

  /** While we wait for the server, this is news of a change that its answer will include. */
  checkStarted(): void {
    if (!this.isLoading) this.changed("something that the kernel depends on has changed");
  }

  follow(cursor: Place, mayTurn: boolean): void {
    const row = rowOf(cursor, this.places);
    if (row >= 0) this.post({ kind: "follow", row });
    if (this.view === "run") return;
    this.cursor = row >= 0 || mayTurn ? cursor : undefined;
    if (row < 0 && mayTurn) this.later();
  }

  private later(): void {
    clearTimeout(this.timer);
    this.timer = setTimeout(async () => {
      const isCurrent = this.change || this.isLoading ? await this.load() : true;
      if (isCurrent) await this.turn();
    }, IDLE);
  }

  private async ask(place: Place): Promise<Reply> {
    const params = { ...place, run: this.view === "run" };
    const asked = this.client()?.sendRequest<Reply>("tirx/explore", params);
    return (await asked?.catch(() => undefined)) ?? { message: "the server is not running" };
  }

  /** Whether what it drew is still current. */
  private async load(): Promise<boolean> {
    if (!this.anchor) return false;
    const request = ++this.latest;
    [this.change, this.isLoading] = [undefined, true];
    const reply = await this.ask(this.anchor);
    if (request !== this.latest) return false;
    this.isLoading = false;
    if (reply.code === "outdated") this.change ??= "the code was edited";
    // Its rows would be those of an earlier text, and another answer is on its way.
    else if (!this.change || this.view === "run") this.draw(reply);
    if (this.change) this.changed(this.change);
    return !this.change;
  }

  /** Go to the kernel that the cursor is on. Between kernels, the present one stays. */
  private async turn(): Promise<void> {
    const { cursor, latest } = this;
    if (!cursor || rowOf(cursor, this.places) >= 0 || rowOf(cursor, [this.anchor!]) >= 0) return;
    const [reply, lenses] = await Promise.all([this.ask(cursor), this.lenses(cursor.uri)]);
    if (latest !== this.latest || cursor !== this.cursor || this.change) return;
    if (rowOf(cursor, reply.places) < 0 && !lenses.includes(cursor.line)) return;
    this.anchor = cursor;
    this.draw(reply);
  }

  /** The lines that name a kernel. */
  private async lenses(uri: string): Promise<number[]> {
    type Lenses = { command: { arguments: [uri: string, line: number] } }[] | null;
    const params = { textDocument: { uri } };
    const asked = this.client()?.sendRequest<Lenses>("textDocument/codeLens", params);
    return (await asked?.catch(() => null))?.map((lens) => lens.command.arguments[1]) ?? [];
  }

  private draw({ data, places = [], message = "" }: Reply): void {
    if (!data) return this.markStale(message);
    [this.places, this.name] = [places, data.name];
    this.panel.title = `${VIEWS[this.view].title}: ${data.name}`;
    this.post({ kind: "draw", data, state: VIEWS[this.view].state });
    const row = rowOf(this.cursor ?? this.anchor!, places);
    if (row >= 0) this.post({ kind: "follow", row });
  }

  private markStale(reason: string): void {
    if (this.name) this.panel.title = `${VIEWS[this.view].title}: ${this.name} (stale)`;
    this.post({ kind: "stale", reason, canRun: this.view === "run" });
  }

  private post(message: ToPage): void {
    const { webview } = this.panel;
    void this.loaded.then(() => webview.postMessage(message));
  }

  /** A question of the page's, which the server replays the run for. */
  private async answer(id: number, question: object): Promise<void> {
    const params = { ...this.anchor, question: JSON.stringify(question) };
    const asked = this.change ? undefined : this.client()?.sendRequest<object>("tirx/ask", params);
    const problem = this.change ? "This run is stale; run it again." : "The server is not running.";
    this.post({ kind: "answer", id, answer: (await asked?.catch(() => undefined)) ?? { problem } });
  }
}
