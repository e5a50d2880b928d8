"""A user registers on a WordPress site. Python validates, welcomes and counts them, each in a job
of its own, so that a failure in one holds up neither of the others.

    export WORDPRESS_URL=mysql://user:password@localhost/wordpress
    ensue --app signup wordpress plugin --output /var/www/html/wp-content/mu-plugins
    ensue --app signup worker

Then register on the site. Ensue's own database is $ENSUE_DATABASE_URL, else ./ensue.db.
"""

import logging
import os

from sqlalchemy import Column, Integer, MetaData, String, Table

from ensue import App, Event, Retry, current_job
from ensue.wordpress import Site, UserRegistered

THROWAWAY_DOMAINS = {"throwaway.example"}

app = App()
site = Site(os.environ["WORDPRESS_URL"], events=[UserRegistered])
app.include(site)
log = logging.getLogger("signup")

tables = MetaData()
signups = Table(
    "signups",
    tables,
    Column("day", String(10), primary_key=True),
    Column("users", Integer, nullable=False),
)


class SignupFlagged(Event):
    user_id: int
    reason: str


@app.lifespan
def make_tables():
    with app.transaction() as tx:
        tables.create_all(tx)
    yield


@app.subscriber
def validate(event: UserRegistered) -> SignupFlagged | None:
    domain = event.user.email.rpartition("@")[2].lower()
    if domain in THROWAWAY_DOMAINS:
        return SignupFlagged(user_id=event.user.id, reason=f"{domain} is for throwaway addresses")
    return None


@app.subscriber(queue="mail", retry=Retry(times=8))
def welcome(event: UserRegistered) -> None:
    log.info("Welcome, %a! This would go to %a.", event.user.display_name, event.user.email)


# The count commits with the job's success, so no retry counts anybody twice.
@app.subscriber(transactional=True, concurrency=1)
def count(event: UserRegistered) -> None:
    tx, day = current_job().tx, str((event.user.registered or current_job().event.time).date())
    one_more = signups.update().values(users=signups.c.users + 1)
    if not tx.execute(one_more.where(signups.c.day == day)).rowcount:
        tx.execute(signups.insert().values(day=day, users=1))
