"""Loads our IR as the machine's instructions."""
