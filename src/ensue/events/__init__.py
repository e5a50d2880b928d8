"""Publishing events, numbering them, and delivering each to its subscribers as jobs."""
