"""What goes into a run and what comes out: preparing, reading and export formats."""
