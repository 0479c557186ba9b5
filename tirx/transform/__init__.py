"""The passes, one a file, and the pipelines that they make."""

from tirx.transform.base import Pass, function_pass, module_pass, remark
from tirx.transform.pipeline import default_pipeline

__all__ = ["Pass", "default_pipeline", "function_pass", "module_pass", "remark"]
