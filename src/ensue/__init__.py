"""Typed events, background jobs and sagas, in the database you already have."""
