"""The durable job table: tasks, and the life of a job from enqueue to history."""
