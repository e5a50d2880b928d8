import json

from shop.api import tasks
from shop.models import Note


@tasks.task
def add(a, b=0):
    Note.objects.create(text=f"{a} + {b}")
    return {"sum": a + b}


@tasks.task
async def count_notes():
    return await Note.objects.acount()


@tasks.task
def parse(text):
    try:
        return int(text)
    except ValueError:
        return json.loads(text)


@tasks.task(takes_context=True)
def introspect(context):
    return [context.task_result.id, context.attempt]
