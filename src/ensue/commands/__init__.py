"""Commands, and the aggregates that decide them."""
