"""Source locations, diagnostics, and the one error type that users see."""

from tirx.diagnostics.diagnostic import Diagnostic, Label, Severity, TirxError, error, nearest
from tirx.diagnostics.location import Location, caller_location

__all__ = [
    "Diagnostic",
    "Label",
    "Location",
    "Severity",
    "TirxError",
    "caller_location",
    "error",
    "nearest",
]
