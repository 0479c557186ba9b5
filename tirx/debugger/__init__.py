"""Stops a simulated run, steps it either way, and says where its values came from.

Everything here is an observer of the simulator. A run does the same each time, so whatever was not
kept is found by running it again.
"""
