"""`ReplyReader` on random replies: it agrees with http.client on sound ones, and refuses the rest in known ways."""

import http.client
import io
import itertools
import re
from types import SimpleNamespace
from typing import NamedTuple

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from domarinn import Failure, ReplyReader
from fuzzing import seeds

REPEATABLE = settings(derandomize=True, database=None, deadline=None, max_examples=len(seeds(200)))
LIMIT = 1000

SYNTAX = [b"\r\n", b"\n", b"\r", b" ", b"\t", b":", b";", b",", b"-", b"0", b"f", b"\0", b"\xb2", b"9" * 5000]
LINES = [b"0\r\n\r\n", b"HTTP/1.1 200 OK\r\n", b"Content-Length: 3\r\n", b"Transfer-Encoding: chunked\r\n"]
PIECES = st.binary(min_size=1, max_size=20) | st.sampled_from([*SYNTAX[:-1], *LINES])
NAMES = st.sampled_from(["Date", "ETag", "etag", "Set-Cookie", "X-Content-Length", "x_1.!#$%&'*+^`|~"])
WORDS = st.text('aZ0:;,="\\/\xa0\xe9\xff', min_size=1, max_size=6)
SPACE = st.sampled_from(["", " ", "\t", " \t "])
PACKETS = st.lists(st.integers(1, 200), min_size=1, max_size=4)


class Wire(io.RawIOBase):
    """Bytes that come in packets of these sizes."""

    def __init__(self, data, packets):
        self.data, self.packets = io.BytesIO(data), itertools.cycle(packets)

    def readable(self):
        return True

    def readinto(self, buffer):
        return self.data.readinto(memoryview(buffer)[: next(self.packets)])


class Sound(NamedTuple):
    data: bytes
    body: bytes
    needed: int  # with fewer bytes than this, a reader can know that the reply is not whole
    ends_itself: bool


@st.composite
def header_lines(draw, end):
    value = draw(st.sampled_from([" ", "\t", f"{end} ", f"{end}\t "])).join(draw(st.lists(WORDS, max_size=3)))
    return f"{draw(NAMES)}:{draw(SPACE)}{value}{draw(SPACE)}{end}"


@st.composite
def sound_replies(draw):
    end, version = draw(st.sampled_from(["\r\n", "\n"])), draw(st.sampled_from(["1.1", "1.0"]))
    status = draw(st.sampled_from([200, 204, 304]) | st.integers(200, 599))
    framings = ["counted", "closed"] if version == "1.0" else ["chunked", "counted", "closed"]
    framing = "none" if status in (204, 304) else draw(st.sampled_from(framings))
    pieces = [] if framing == "none" else draw(st.lists(PIECES, max_size=5))
    body, lines = b"".join(pieces), draw(st.lists(header_lines(end), max_size=4))
    if stated := {"counted": f"Content-Length: {len(body)}", "chunked": "Transfer-Encoding: chunked"}.get(framing):
        spell = draw(st.sampled_from([str, str.lower, str.upper]))
        lines.insert(draw(st.integers(0, len(lines))), spell(stated) + end)
    interim = f"HTTP/1.1 100 Continue{end}{end}" * draw(st.integers(0, 2))  # the only one that every http.client skips
    reason = draw(st.sampled_from(["", "OK", "Tr\xe8s bien"]))
    head = f"{interim}HTTP/{version} {status} {reason}{end}{''.join(lines)}{end}".encode("latin-1")
    if framing != "chunked":
        return Sound(head + body, body, len(head if framing == "closed" else head + body), framing != "closed")
    sizes = st.sampled_from([b"%x", b"%X", b"%04x", b"%x;a", b'%x ;a="b;c"'])
    chunks = b"".join(draw(sizes) % len(piece) + b"\r\n" + piece + b"\r\n" for piece in pieces)
    chunks += draw(sizes) % 0 + b"\r\n"
    trailers = "".join(draw(st.lists(header_lines("\r\n"), max_size=2))).encode("latin-1")
    return Sound(head + chunks + trailers + b"\r\n", body, len(head + chunks), True)


@st.composite
def damaged_replies(draw):
    data = draw(sound_replies()).data
    for _ in range(draw(st.integers(1, 3))):
        seams = [found.end() for found in re.finditer(rb"^|\n|: ", data)]
        at = draw(st.integers(0, len(data)) | st.sampled_from(seams))
        data = data[:at] + draw(st.sampled_from([b"", *SYNTAX]) | PIECES) + data[at + draw(st.integers(0, 3)) :]
    return data


def read(file):
    reply = ReplyReader(file.read1)
    return reply.status, reply.headers, b"".join(reply.blocks(LIMIT))


def arriving(data, packets):
    return io.BufferedReader(Wire(data, packets))


def read_by_http_client(data):
    """It leaves folds and trailing space in a value, which RFC 9112 says are no part of it."""
    reply = http.client.HTTPResponse(SimpleNamespace(makefile=lambda _: io.BytesIO(data)))
    reply.begin()
    headers = {name.lower(): re.sub(r"\r?\n[ \t]+", " ", value).strip(" \t") for name, value in reply.getheaders()}
    return reply.status, headers, reply.read()


@REPEATABLE
@given(sound_replies(), PACKETS)
def test_a_sound_reply_is_read_as_http_client_reads_it(sound, packets):
    status, headers, body = read(arriving(sound.data, packets))
    assert (status, headers, body) == read_by_http_client(sound.data)
    assert body == sound.body


@REPEATABLE
@given(sound_replies().filter(lambda sound: sound.ends_itself), PIECES, PACKETS)
def test_a_reply_is_read_to_its_end_and_no_further(sound, after, packets):
    file = arriving(sound.data + after, packets)
    reply = ReplyReader(file.read1)
    body = b"".join(reply.blocks(LIMIT))
    assert (body, reply.unread.read() + file.read()) == (sound.body, after)


@REPEATABLE
@given(sound_replies(), PACKETS)
def test_a_reply_that_is_cut_off_is_never_returned_short(sound, packets):
    for end in range(sound.needed):
        with pytest.raises(OSError):
            read(arriving(sound.data[:end], packets))
    for end in range(sound.needed, len(sound.data)):
        expected = sound.body if sound.ends_itself else sound.data[sound.needed : end]
        assert read(arriving(sound.data[:end], packets))[2] == expected


def outcome(data, packets):
    try:
        return read(arriving(data, packets))
    except (OSError, ValueError, Failure) as error:
        return type(error)


@settings(REPEATABLE, max_examples=len(seeds(600)))
@given(damaged_replies(), PACKETS)
def test_a_damaged_reply_is_read_or_refused_however_it_arrives(data, packets):
    found = outcome(data, packets)
    assert found == outcome(data, [len(data)])
    if isinstance(found, tuple):
        status, headers, body = found
        length = headers.get("content-length", "")
        assert 200 <= status <= 999
        if length.isdecimal() and status not in (204, 304) and "transfer-encoding" not in headers:
            assert len(body) == int(length)
