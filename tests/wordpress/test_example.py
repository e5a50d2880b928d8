"""examples/wordpress does what it says, on a real site."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from sqlalchemy import text

EXAMPLE = Path(__file__).parents[2] / "examples" / "wordpress"


@pytest.mark.only("sqlite")
def test_a_new_user_is_validated_welcomed_and_counted(wordpress, url, app, engine):
    def ensue(*arguments):
        return subprocess.run(
            [sys.executable, "-m", "ensue", "--app", "signup", *arguments],
            cwd=EXAMPLE,
            env=os.environ | {"WORDPRESS_URL": wordpress.url, "ENSUE_DATABASE_URL": url},
            capture_output=True,
            text=True,
            timeout=100,
            check=True,
        )

    wordpress.install_plugin(ensue("wordpress", "plugin").stdout)
    wordpress.php("""
        register_new_user('reader', 'reader@example.com');
        register_new_user('drifter', 'drifter@throwaway.example');
    """)
    output = ensue("worker", "--burst").stderr

    done = sorted(job.name for job in app.jobs.list(state="succeeded"))
    assert done == ["count", "count", "validate", "validate", "welcome", "welcome"]
    assert "Welcome, 'reader'" in output
    assert [event.data["user_id"] for event in app.events.list(type="SignupFlagged")] == [3]
    with engine.connect() as connection:
        assert connection.scalar(text("SELECT SUM(users) FROM signups")) == 2
