"""Helpers for writing kernels: pools of memory, barriers, pipelines and tile schedulers."""

from tirx.backend.cuda.lang.alloc_pool import SMEMPool, TMEMPool
from tirx.backend.cuda.lang.pipeline import MBarrier, Pipeline, PipelineState, TCGen05Bar, TMABar
from tirx.backend.cuda.lang.tile_scheduler import (
    BaseTileScheduler,
    ClusterLaunchControlScheduler,
    ClusterPersistentScheduler2D,
    FlashAttentionLinearScheduler,
    FlashAttentionLPTScheduler,
)

__all__ = [
    "BaseTileScheduler",
    "ClusterLaunchControlScheduler",
    "ClusterPersistentScheduler2D",
    "FlashAttentionLPTScheduler",
    "FlashAttentionLinearScheduler",
    "MBarrier",
    "Pipeline",
    "PipelineState",
    "SMEMPool",
    "TCGen05Bar",
    "TMABar",
    "TMEMPool",
]
