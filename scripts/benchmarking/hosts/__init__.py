"""gsplat's own example trainers, run with the edits that the manual shows."""
