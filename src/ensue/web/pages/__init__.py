"""A module for each part of the dashboard. A view takes a Visit, and returns a response."""
