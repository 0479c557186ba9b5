"""Questions about a program that passes and backends share."""

from tirx.analysis.accesses import Access, storage_roots, written_tensors
from tirx.analysis.guards import rewrite_exprs, rewrite_with_facts

__all__ = ["Access", "rewrite_exprs", "rewrite_with_facts", "storage_roots", "written_tensors"]
