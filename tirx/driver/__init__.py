"""Loading, lowering, compiling and running: the functions that `import tirx` offers."""
