"""Tile operations: one instruction or scalar function, applied over whole tensors by a group."""
