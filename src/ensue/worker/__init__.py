"""Running jobs: the claim loop, its slots, and the processes that hold them."""
