"""What runs in the measured processes. `time.monotonic` is the same clock in all of them."""

import random
import time
from itertools import repeat

PAYLOAD = "x" * 100
BATCH = 1000


def install(contender, url):
    _installed(contender, url)


def fill(contender, url, count, payload, per_call):
    _installed(contender, url).put_batches(_batches(count, payload, per_call))


def put_singly(contender, url, count):
    return count / _time(_installed(contender, url).put_each, PAYLOAD, repeat(PAYLOAD, count))


def put_in_bulk(contender, url, count):
    return count / _time(_installed(contender, url).put_batches, [PAYLOAD], _batches(count))


def put_now_and_then(contender, url, count):
    def stamped_payloads():
        pauses = random.Random(0)
        # A task's first call builds its codec, which is not what is being timed.
        yield from repeat("0", contender.tasks)
        time.sleep(1)
        for _ in range(count):
            # Uneven, so as not to fall in step with a worker's polling.
            time.sleep(pauses.uniform(0.02, 0.08))
            yield str(time.monotonic()).ljust(len(PAYLOAD))

    contender(url, _do_nothing).put_each(stamped_payloads())


def work(contender, url, pipe, together, report_latency):
    def report(payload):
        pipe.send(time.monotonic() - float(payload))

    queue = contender(url, report if report_latency else _do_nothing)
    together.wait()
    pipe.send(time.monotonic())
    queue.work()


def _do_nothing(payload):
    pass


def _installed(contender, url):
    queue = contender(url, _do_nothing)
    queue.install()
    return queue


def _batches(count, payload=PAYLOAD, per_call=BATCH):
    return ([payload] * min(per_call, count - done) for done in range(0, count, per_call))


def _time(put, warm_up, items):
    """Time `put` from within its loop, which leaves out connecting and closing."""
    marks = []

    def marked():
        yield warm_up
        marks.append(time.monotonic())
        yield from items
        marks.append(time.monotonic())

    put(marked())
    return marks[1] - marks[0]
