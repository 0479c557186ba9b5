"""Which compiler a file is written for, and what its imports mean."""

from tirx.script.dialects.detection import (
    APACHE_TVM,
    NATIVE,
    REFERENCE,
    REFERENCE_LANGUAGE,
    Dialect,
    dialect_of,
)

__all__ = ["APACHE_TVM", "NATIVE", "REFERENCE", "REFERENCE_LANGUAGE", "Dialect", "dialect_of"]
