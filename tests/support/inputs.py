"""Input that is nearly right, since pure noise never gets past a parser's first check."""

import json

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

AWKWARD = (
    *("", " ", "\0", "\n", "\x7f", "%", "\\", "'", '"', "-", ".", "0", "-1", "nan", "1e999"),
    *("\N{SUPERSCRIPT TWO}", "\N{ARABIC-INDIC DIGIT THREE}", "ß", "İ", "\ue000", "\U0010ffff"),
    *("\udc80", str(2**31), str(2**63), "9" * 400, "9" * 5000),
)
noise = st.sampled_from(AWKWARD) | st.text(max_size=5)

json_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**63 - 1)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=6,
)


def effort(share):
    """A share of the profile's examples. They may all use the same fixtures."""
    return settings(
        max_examples=max(1, int(settings().max_examples * share)),
        suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
    )


@st.composite
def damaged(draw, sound):
    """Text from `sound`, with up to two stretches of it replaced."""
    text = draw(sound)
    for _ in range(draw(st.integers(0, 2))):
        start = draw(st.integers(0, len(text)))
        text = text[:start] + draw(noise) + text[start + draw(st.integers(0, 3)) :]
    return text


def like(*samples):
    return damaged(st.sampled_from(samples))


def as_bytes(text):
    """A lone surrogate becomes bytes that are not UTF-8."""
    return text.encode(errors="surrogatepass")


@st.composite
def altered(draw, value):
    """A JSON value with one part replaced or left out, or now and then as it is."""
    if not (value and isinstance(value, dict | list)) or draw(st.integers(0, 9)) == 9:
        return draw(st.just(value) | noise | json_values)
    copy = value.copy()
    key = draw(st.sampled_from(list(value if isinstance(value, dict) else range(len(value)))))
    copy[key] = draw(altered(value[key]))
    if draw(st.integers(0, 9)) == 9:
        del copy[key]
    return copy


def bodies_like(value):
    return (altered(value).map(json.dumps) | like(json.dumps(value))).map(as_bytes)
