"""`ensue hooks`."""

import json

import pytest

pytestmark = pytest.mark.only("sqlite")


def test_the_catalogue_needs_no_database(project):
    shop = project.write("""
        import ensue
        app = ensue.App("sqlite:///never.db")
        app.hooks.declare_filter("price", "What is \\x1b[2Jcharged.", {"amount": "In cents."})
        app.bridge("user_register", lambda: None)

        @app.hooks.add_filter("price", order=5)
        async def discount(amount): ...
    """)
    shown = project.run("hooks").stdout
    assert (
        "filter price(amount)\n"
        "    What is \\x1b[2Jcharged.\n"
        "    amount: In cents.\n"
        f"    -> {shop.__name__}.discount, order 5 (async)\n"
    ) in shown
    assert f"(not declared)\n    -> {shop.__name__}.<lambda>, order 10 (bridge)\n" in shown

    listed = {hook["name"]: hook for hook in json.loads(project.run("hooks", "--json").stdout)}
    assert listed["price"]["arguments"] == {"amount": "In cents."}
    assert [each["order"] for each in listed["price"]["callbacks"]] == [5]
    assert listed["user_register"]["kind"] is None
    assert listed["ensue_job_stored"]["kind"] == "action"
    assert not (project.directory / "never.db").exists()


def test_it_asks_for_the_app(project):
    result = project.run("hooks")
    assert result.returncode and "--app" in result.stderr
