"""The templates, and the filters that they use."""

import hashlib
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined

from ensue.times import instant
from ensue.web.formats import brief, distance, figure, span
from ensue.web.masking import Mask
from ensue.wording import counted


def _assets_digest() -> str:
    """It goes in their URLs, so that a browser fetches them again when they change."""
    assets = sorted(files("ensue.web").joinpath("static").iterdir(), key=lambda each: each.name)
    return hashlib.sha256(b"".join(each.read_bytes() for each in assets)).hexdigest()[:10]


TEMPLATES = Environment(
    loader=PackageLoader("ensue.web"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
TEMPLATES.globals["assets"] = _assets_digest()
TEMPLATES.filters |= {each.__name__: each for each in (span, distance, brief, figure, counted)}
TEMPLATES.filters |= {"instant": instant, "masked": lambda text: Mask().text(text or "")}
TEMPLATES.filters["commas"] = "{:,}".format
