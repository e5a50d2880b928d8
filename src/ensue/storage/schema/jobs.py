"""The states that a job is stored in."""

from typing import Literal, get_args

State = Literal["scheduled", "blocked", "ready", "running", "succeeded", "dead", "cancelled"]
STATES: tuple[State, ...] = get_args(State)
