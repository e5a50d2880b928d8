"""Most of what is checked is in project/checks."""

import pytest
from sqlalchemy import inspect


@pytest.mark.unpooled
def test_the_projects_tests_pass_and_leave_the_real_database_alone(site, backend, engine):
    if backend == "sqlite":
        site.configure(TEST={"NAME": "on-disk.db"})
    output = site.check("checks", *["--parallel=2"] * (backend == "postgresql"))
    assert "\nOK\n" in output
    assert "Ran 0" not in output
    assert inspect(engine).get_table_names() == []


@pytest.mark.only("sqlite")
def test_in_memory_and_in_parallel(site, tmp_path):
    assert "\nOK (skipped=2)\n" in site.check("checks", "--parallel=2")
    assert not [*tmp_path.glob("*.db*"), *tmp_path.glob("*memory*")]


@pytest.mark.only("sqlite")
def test_a_test_with_no_database_cannot_reach_the_real_one(site, tmp_path):
    assert "Ran 6 tests" in site.check("checks.check_refusals", "checks.alone")
    assert not [*tmp_path.glob("*.db*")]
