"""Jobs: what to measure, and the process that sees it done."""
