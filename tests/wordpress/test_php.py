"""PHP's formats, against PHP itself."""

import json
import random
import shutil
import struct
import subprocess
from contextlib import suppress

import pytest

from ensue.errors import InvalidPayload
from ensue.wordpress import php
from support import scheduler

ALPHABET = "ab09 /\\\"';:{}<&\0\b\n\x1f\x7f\x80é\u2028日🎉"
FLOATS = [0.0, -0.0, 10.0, 0.1, 1e15, 1e16, 1e17, 1e25, 1e-4, 1e-5, 5e-324, 1.7976931348623157e308]


def in_php(function, lines):
    """Gives each line to PHP, and returns the bytes that `function` makes of it."""
    if not shutil.which("php"):
        pytest.skip("no PHP: install php-cli")
    script = f"while ($line = fgets(STDIN)) echo bin2hex({function}), PHP_EOL;"
    given = "".join(f"{line}\n" for line in lines)
    done = subprocess.run(["php", "-r", script], input=given, capture_output=True, text=True)
    return [bytes.fromhex(line) for line in done.stdout.splitlines()]


def text(rng, alphabet=ALPHABET):
    return "".join(rng.choices(alphabet, k=rng.randrange(8)))


def value(rng, depth=0):
    def several():
        return [value(rng, depth + 1) for _ in range(rng.randrange(4))]

    keys = ALPHABET.replace("\0", "")
    makers = [
        lambda: rng.choice([None, True, False, 2**63 - 1, -(2**63), *FLOATS]),
        lambda: rng.randint(-(10**12), 10**12),
        lambda: rng.random() * 10 ** rng.randint(-8, 20),
        lambda: struct.unpack(">d", bytes([rng.randrange(0x7F)]) + rng.randbytes(7))[0],
        lambda: text(rng),
        several,
        lambda: {text(rng, keys): each for each in several()},
        lambda: {str(rng.randrange(3)): each for each in several()},
    ]
    return rng.choice(makers if depth < 3 else makers[:5])()


def as_arrays(value):
    """With every key as text, since PHP makes numbers of those that look like them."""
    if isinstance(value, list | dict):
        pairs = enumerate(value) if isinstance(value, list) else value.items()
        return [(str(key), as_arrays(each)) for key, each in pairs]
    return value


@pytest.fixture(scope="module")
def values():
    rng = random.Random(1)
    return [value(rng) for _ in range(3000)]


def test_json_is_the_same_bytes(values):
    theirs = in_php("json_encode(json_decode($line, true))", map(json.dumps, values))
    assert [php.json_encode(each).encode() for each in values] == theirs


def test_an_integer_that_php_would_round_is_refused():
    with pytest.raises(InvalidPayload, match="Pass it as text"):
        php.json_encode([2**63])


def test_what_php_serializes_is_read(values):
    theirs = in_php("serialize(json_decode($line, true))", map(json.dumps, values))
    assert [as_arrays(php.unserialize(each)) for each in theirs] == [*map(as_arrays, values)]


def test_serializing_is_the_same_bytes():
    rng = random.Random(2)
    values = [[text(rng), rng.randint(-(2**63), 2**63 - 1), [[], [text(rng)]]] for _ in range(300)]
    theirs = in_php("serialize(json_decode($line))", map(json.dumps, values))
    assert [php.serialize(each).encode() for each in values] == theirs


def test_objects_and_references_are_phps_and_are_read_as_data():
    declared = """(function () {
        class Inner { private $parts = ['é']; }
        class Outer {
            protected $inner; private $again;
            function __construct() { $this->inner = $this->again = new Inner; }
        }
        return serialize(new Outer);
    })()"""
    (theirs,) = in_php(declared, [""])
    inner = php.Object("Inner", {"-parts": ["é"]})
    ours = php.Object("Outer", {"*inner": inner, "-again": php.Reference(2)})
    assert php.serialize(ours).encode() == theirs
    read = {php.CLASS: "Inner", "parts": {0: "é"}}
    assert php.unserialize(theirs) == {php.CLASS: "Outer", "inner": read, "again": read}


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"a:999999999:{",
        b's:999999999:"a";',
        b"a:1:{i:0;" * 5000,
        b"a:1:{a:0:{}i:1;}",
        b"r:1;",
        b"a:1:{i:0;r:0;}",
        b'C:3:"Any":0:{}',
        b's:70000:"' + b"a" * 70000 + b'";',
    ],
    ids=lambda data: data[:20].decode(),
)
def test_bad_data_is_refused(data):
    with pytest.raises(InvalidPayload):
        php.unserialize(data)


def test_damage_raises_nothing_else():
    rng, whole, read = random.Random(3), scheduler.cron("0 0 * * *").encode(), 0
    pieces = [b"", b"N;", b"r:1;", b"R:2;", b"a:1:{", b"}", b"d:INF;", b"9", b"-", b'"', b"\xff"]
    for _ in range(3000):
        at = rng.randrange(len(whole))
        with suppress(InvalidPayload):
            php.unserialize(whole[:at] + rng.choice(pieces) + whole[at + rng.randrange(5) :])
            read += 1
    assert 0 < read < 3000
