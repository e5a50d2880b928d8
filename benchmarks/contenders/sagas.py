"""A three-step saga, with every setting at its default. Four threads start the flows."""

import time
from concurrent.futures import ThreadPoolExecutor

from ensue import App, Command, Event, Saga, handles, starts


class Requested(Event):
    flow: int
    payload: str


class DoStep(Command):
    flow: int
    step: int
    payload: str


class UndoStep(Command):
    flow: int
    step: int


class StepDone(Event):
    flow: int
    step: int
    payload: str


class Flow(Saga):
    done: int = 0

    @starts
    def requested(self, event: Requested) -> DoStep:
        return self.next_step(event.payload)

    @handles
    def step_done(self, event: StepDone) -> DoStep | None:
        self.done = event.step
        return self.next_step(event.payload) if self.done < 3 else self.finish()

    def next_step(self, payload):
        self.on_abort(UndoStep(flow=self.key, step=self.done + 1))
        return DoStep(flow=self.key, step=self.done + 1, payload=payload)


def do_step(command: DoStep) -> StepDone:
    return StepDone(flow=command.flow, step=command.step, payload=command.payload)


class EnsueSaga:
    label = "saga"
    flows = 4000

    def __init__(self, url):
        self.app = App(url)
        self.app.saga(key="flow")(Flow)
        self.app.command(do_step)
        self.app.migrate()

    def __enter__(self):
        self.worker = self.app.worker()
        self.worker.__enter__()
        return self

    def __exit__(self, *error):
        self.worker.__exit__(*error)
        self.app.close()

    def complete(self, numbers, payload):
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(self.app.publish, (Requested(flow=n, payload=payload) for n in numbers)))
        while self.finished() < numbers.stop:
            time.sleep(0.05)

    def finished(self):
        return self.app.sagas.count(status="finished")
