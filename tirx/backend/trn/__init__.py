"""Trainium. Only its thread scopes exist here; no code is generated for it."""
