"""Keeping in touch with jobs that run for a while."""

from ensue.jobs import log
from ensue.jobs.settle import write_progress
from ensue.storage.database import Database
from ensue.storage.statements import Select
from ensue.storage.transaction import Transaction
from ensue.worker.slots import Slots

_ASKED_TO_STOP = Select("ensue_jobs", "id", where="cancelling = 1")


def exchange_news(database: Database, slots: Slots) -> None:
    """Stores their log lines and progress so far, and passes on requests to stop."""
    running = list(slots.running.copy())
    progress = {run: run.progress for run in running}
    lines = {
        run: run.lines[run.lines_written :]
        for run in running
        if run.lines and not run.handler.transactional  # which writes its own
    }

    def work(tx: Transaction) -> set[int]:
        log.write(tx, [entry for run, new in lines.items() for entry in log.of_lines(run, new)])
        write_progress(tx, running)
        return {job_id for (job_id,) in tx.select(_ASKED_TO_STOP, [run.id for run in running])}

    unwanted = database.run(work) if running else ()
    for run in running:
        run.lines_written += len(lines.get(run, ()))
        run.progress_written = progress[run]
        if run.id in unwanted:
            slots.ask_to_stop(run)
