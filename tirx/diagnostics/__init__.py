"""Source locations, diagnostics, and the one error type that users see."""

from tirx.diagnostics.diagnostic import (
    Diagnostic,
    Fix,
    Label,
    Severity,
    TirxError,
    error,
    misspelt,
    nearest,
    not_checked,
)
from tirx.diagnostics.location import Location, caller_location

__all__ = [
    "Diagnostic",
    "Fix",
    "Label",
    "Location",
    "Severity",
    "TirxError",
    "caller_location",
    "error",
    "misspelt",
    "nearest",
    "not_checked",
]
