"""Read models that follow the events in order, exactly once."""
