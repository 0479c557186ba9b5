"""Takes a stencil that has been read through each analysis."""

from tirx.diagnostics import Diagnostic, TirxError
from tirx.diagnostics.sifting import distinct
from tirx.stencil.coverage import Coverage
from tirx.stencil.extents import analyse, grow
from tirx.stencil.model import Program
from tirx.stencil.reach import fewest_points
from tirx.stencil.tracking import Tracking


def finish(program: Program, problems: list[Diagnostic]) -> None:
    """Raise `problems`, with any others. Otherwise `program` is left ready to be written out."""
    # A statement that could not be read may be the one that writes what seems unwritten.
    is_whole = not problems
    problems = problems + analyse(program)
    coverage, lines = Coverage(program), {each.line for each in problems}
    problems += [each for each in coverage.problems if is_whole and each.line not in lines]
    if problems:
        raise TirxError(*distinct(problems))
    if coverage.doubts:
        (tracking := Tracking(program, coverage.doubts)).instrument()
        grow(program)
        warned = {each.loc for each in program.warnings}
        program.warnings += [each for each in tracking.hints() if each.loc not in warned]
    for computation in program.computations:
        for interval in computation.intervals:
            interval.body = [stmt for stmt in interval.body if not stmt.is_unreachable]
    program.fewest_points = {axis: fewest_points(program, axis) for axis in "IJK"}
