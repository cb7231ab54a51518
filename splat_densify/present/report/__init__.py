"""report.html: one file a run, which needs nothing else to open."""
