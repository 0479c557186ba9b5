// Follows a line through edits.

type Position = { line: number; character: number };
export type Edit = { range: { start: Position; end: Position }; text: string };

/** The edits are in the order in which they were made. */
export function moved(line: number, edits: readonly Edit[]): number {
  for (const { range, text } of edits) {
    const added = text.split("\n").length - 1;
    const isAbove = range.end.line < line || (range.end.line === line && range.end.character === 0);
    if (isAbove) line += added - (range.end.line - range.start.line);
    else if (range.start.line < line) line = Math.min(line, range.start.line + added);
  }
  return line;
}
