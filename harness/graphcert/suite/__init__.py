"""From requirements to verdicts: choosing them, drawing their cases, and examining a backend."""
