"""The systems that are measured, each in its own module so that a process imports only one."""

from contextlib import nullcontext


class Contender:
    """Made in the measured process as `Contender(url, handler)`, before the clock starts.

    It has `install()`, `put_each(payloads)`, `put_batches(lists_of_payloads)`, and `work()`,
    which calls `handler(payload)` for each job until the process is killed. An async one also has
    `run_loop(coroutine)`, and `producers(count)`, an async context manager for that many `put`s.
    """

    label: str
    # Whether it is another project, and so belongs in the chart.
    outside = False
    backlog = 100_000
    runs_per_item = tasks = 1
    # Queries that all find nothing once the work is done. Looking at the newest job is one index
    # probe; a scan from the oldest would wade through every deleted row.
    unfinished: tuple[str, ...] = ()
    # A query that counts successful handler runs, if the contender keeps any record of them.
    succeeded: str | None = None
    # A query that counts the jobs that are yet to run.
    waiting: str
    # For a database that is used again: a query whose answer, before the drain, is `:earlier` in
    # those above.
    earlier = "SELECT 0"
    # Given the URL, a context manager for whatever else goes on during a drain.
    beside = nullcontext
