"""Runs a mixed workload through faults, then checks what was stored. See docs/chaos.md."""
