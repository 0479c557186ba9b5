"""Parsing is transpilation: a definition's syntax becomes builder calls, which are then run."""
