"""Sagas: long flows that keep their state in a row, and undo themselves when they fail."""
