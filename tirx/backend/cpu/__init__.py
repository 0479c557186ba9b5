"""The CPU backend: C, built by the system's compiler and called through ctypes."""
