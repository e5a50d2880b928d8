"""One trace from a request, through its events and jobs, across processes."""

from collections.abc import Iterator
from contextlib import contextmanager

from ensue.app import App
from ensue.errors import JobCancelled
from ensue.extras import extra
from ensue.jobs.context import JobContext, tracers
from ensue.jobs.retry import Snooze
from ensue.worker.attempt import Hopeless

with extra("opentelemetry"):
    from opentelemetry import context, propagate, trace
    from opentelemetry.trace import SpanKind, StatusCode, TracerProvider

_LONGEST_HEADER = 8192
_OPERATIONS = {"messaging.system": "ensue", "messaging.operation.type": "send"}


def instrument(app: App, *, tracer_provider: TracerProvider | None = None) -> None:
    """Call it in each process that publishes or works, as by putting it beside the app."""
    tracer = trace.get_tracer("ensue", tracer_provider=tracer_provider)

    def carried(verb: str, name: str) -> dict[str, str]:
        """The headers to store with what is being made. With a `verb`, it gets a span too."""
        headers: dict[str, str] = {}
        if not verb:
            propagate.inject(headers)
        # Outside any trace, such as in a chore, the handler's span will begin one.
        elif trace.get_current_span().get_span_context().is_valid:
            attributes = _OPERATIONS | {"messaging.destination.name": name}
            with tracer.start_as_current_span(
                f"{verb} {name}", None, SpanKind.PRODUCER, attributes
            ):
                propagate.inject(headers)
        return {key: text for key, text in headers.items() if len(text) <= _LONGEST_HEADER}

    @contextmanager
    def traced(job: JobContext) -> Iterator[None]:
        run = job._run
        attributes: dict[str, str | int] = {
            **_OPERATIONS,
            "messaging.operation.type": "process",
            "messaging.destination.name": job.name,
            "messaging.message.id": str(job.id),
            "ensue.kind": run.handler.kind,
            "ensue.attempt": job.attempt,
        }
        token = context.attach(propagate.extract(run.handler.cause(run).trace))  # with its baggage
        span = tracer.start_span(f"process {job.name}", None, SpanKind.CONSUMER, attributes)
        raised = None
        try:
            with trace.use_span(span, record_exception=False, set_status_on_exception=False):
                yield
        except BaseException as error:
            raised = error.__cause__ if isinstance(error, Hopeless) else error
            raise
        finally:
            failure = run.interruption or raised  # a timeout, whatever the handler made of it
            benign = (Snooze, JobCancelled, *run.handler.harmless)
            if failure is not None and not isinstance(failure, benign):
                span.record_exception(failure)
                span.set_status(StatusCode.ERROR, type(failure).__name__)
            span.end()
            context.detach(token)

    tracers[:] = [carried]
    # Outermost, and in place of the one from an earlier call.
    wrappers = app._core.wrappers
    wrappers[:] = [traced, *(e for e in wrappers if getattr(e, "__module__", "") != __name__)]
