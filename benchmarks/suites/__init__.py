"""Every module here is a suite: it lists its `ROWS`, and its name selects it."""
