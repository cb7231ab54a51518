"""The figures of runs: in a line, in a table of several runs, and in TensorBoard."""
