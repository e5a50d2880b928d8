"""The flow map: what happens when an event is emitted, from the registrations alone."""
