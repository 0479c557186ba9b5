"""Observers that find faults in what a run does with memory."""
