"""The machine, its memory, and the programs that it runs. It knows no instruction set."""
