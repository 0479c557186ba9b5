// Runs `tirx lsp`, starts it again after a crash, and knows why if it is not running.
import { type ChildProcess, spawn } from "node:child_process";
import * as vscode from "vscode";
import {
  CloseAction,
  ErrorAction,
  LanguageClient,
  type LanguageClientOptions,
} from "vscode-languageclient/node";
import { NAME, type Problem, SHOW_LOG, TRY_AGAIN } from "./problems";
import { findPython, type Python } from "./python";

const MOST_CRASHES = 3; // within
const CRASH_WINDOW = 180_000; // milliseconds
const KEPT_STDERR = 2000; // characters

/** What builds some documents, such as "Apache TVM 0.27.0", or why nothing can. */
export type Engine = { uris: string[]; engine: string; problem: string };

/** The check of some documents' present text. `unchecked` has a message for each place left out. */
export type Verdict = {
  uris: string[];
  isDone: boolean;
  errors: number;
  unchecked: string[];
  hasKernels: boolean;
};

export interface Listener {
  /** The server has started afresh, or else cannot run. */
  onState(problem?: Problem): void;
  onEngine(engine: Engine): void;
  onVerdict(verdict: Verdict): void;
  onLens(uri: string, line: number, view: string): unknown;
}

export const arch = () => vscode.workspace.getConfiguration("tirx").get<string>("arch", "");

/** Its own notifications speak of connections and streams, so they go to the log alone. */
class QuietClient extends LanguageClient {
  override error(message: string, data?: unknown): void {
    super.error(message, data, false);
  }
}

export class Server {
  client?: LanguageClient;
  private process?: ChildProcess;
  private crashes: number[] = [];
  private queue = Promise.resolve();

  constructor(
    private folder: string,
    private log: vscode.LogOutputChannel,
    private listener: Listener,
  ) {}

  /** One at a time, or two changes in a row would leave two servers. */
  restart(): Promise<void> {
    this.queue = this.queue
      .then(() => this.stop())
      .then(() => findPython(this.folder))
      .then((found) => ("program" in found ? this.start(found) : this.fail(found)))
      .catch((error) => this.giveUp("did not start", String(error)));
    return this.queue;
  }

  async stop(): Promise<void> {
    const { client, process } = this;
    this.client = this.process = undefined;
    await client?.stop().catch(() => process?.kill());
  }

  private start({ program, cwd, env }: Python): void {
    this.log.info(`Starting the server with ${program}`);
    const trust = vscode.workspace.isTrusted ? ["--trust"] : [];
    const process = spawn(program, ["-P", "-m", "tirx", "lsp", ...trust], { cwd, env });
    const client = new QuietClient("tirx", NAME, async () => process, this.options());
    client.onNotification("tirx/engine", this.listener.onEngine);
    client.onNotification("tirx/verdict", this.listener.onVerdict);
    [this.client, this.process] = [client, process];
    this.listener.onState();

    let [hasStarted, stderr] = [false, ""];
    process.stderr.on("data", (text) => (stderr = (stderr + text).slice(-KEPT_STDERR)));
    process.on("error", (error) => (stderr += error.message));
    process.on("close", (code, signal) => {
      if (this.process !== process) return;
      const ending = signal ? `it was ended by ${signal}` : `it exited with status ${code}`;
      const lastWords = signal ? "" : stderr.trim().split("\n").at(-1);
      if (hasStarted) this.recover(lastWords || ending);
      else this.giveUp(`did not start with ${program}`, lastWords || ending);
    });
    client.start().then(
      () => (hasStarted = true),
      () => process.stdin.end(), // on which a server that still runs exits
    );
  }

  private options(): LanguageClientOptions {
    return {
      documentSelector: [
        ...["file", "untitled"].map((scheme) => ({ scheme, language: "python" })),
        { notebook: "*", language: "python" },
      ],
      outputChannel: this.log,
      initializationOptions: () => ({
        managesTrust: true,
        showsEngine: true,
        debugs: true,
        arch: arch(),
      }),
      // A failure is dealt with when the process ends, as only then do we know its cause.
      initializationFailedHandler: () => false,
      errorHandler: {
        error: () => ({ action: ErrorAction.Continue }),
        closed: () => ({ action: CloseAction.DoNotRestart }),
      },
      middleware: {
        // The server's own lens opens a browser. Here the explorer has a panel.
        executeCommand: (_, [uri, line, view]) => this.listener.onLens(uri, line, view),
      },
    };
  }

  private recover(cause: string): void {
    this.log.warn(`The server stopped: ${cause}`);
    const now = Date.now();
    this.crashes = [...this.crashes.filter((time) => now - time < CRASH_WINDOW), now];
    if (this.crashes.length < MOST_CRASHES) void this.restart();
    else this.giveUp("keeps stopping", cause);
  }

  private giveUp(what: string, cause: string): void {
    this.crashes = [];
    this.fail({ message: `${NAME}'s server ${what}: ${cause}`, actions: [SHOW_LOG, TRY_AGAIN] });
  }

  private fail(problem: Problem): void {
    this.log.error(problem.message);
    this.listener.onState(problem);
  }
}
