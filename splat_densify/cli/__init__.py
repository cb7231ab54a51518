"""The command line: one file a command, and the console and progress display that they share."""
