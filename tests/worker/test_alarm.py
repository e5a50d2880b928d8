"""Wake-ups, which polling would otherwise hide the loss of."""

from contextlib import closing

import pytest

import ensue
from ensue.worker.alarm import Alarm
from support import wait_until


@pytest.mark.unpooled
@pytest.mark.only("sqlite", "postgresql")
def test_each_enqueue_from_elsewhere_rings(app, url, monkeypatch):
    app.migrate()
    alarm, rings = Alarm(app._core.database), []
    monkeypatch.setattr(alarm, "ring", lambda: rings.append(None))
    with alarm.listening():
        wait_until(lambda: rings)  # once as it begins
        for _ in range(3):
            rings.clear()
            with closing(ensue.App(url)) as producer:
                producer.task(lambda: None, name="task").enqueue()
            assert wait_until(lambda: rings)
