"""HTTP/1.1 on the wire, byte for byte: where a reply ends, and what a request says. The sections are RFC 9112's."""

import contextlib
import itertools
import json
import socket
import socketserver
import struct
import threading
from typing import NamedTuple

import pytest

from domarinn import HttpRequest, host_header, request_bytes
from programs import posix_only
from stubs import openai_reply
from vendors import NO_RETRIES, asking, column

OK = b"HTTP/1.1 200 OK\r\n"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"
CHUNKS = b"2\r\nhe\r\n3\r\nllo\r\n0\r\n\r\n"
HANG_UP, RESET = object(), object()


def counted(body=b"hello", *headers, start=OK):
    return start + b"".join(line + b"\r\n" for line in headers) + b"Content-Length: %d\r\n\r\n%s" % (len(body), body)


class Heard(NamedTuple):
    name: str
    lines: list
    body: bytes
    peer: tuple

    def values(self, name):
        return [line.partition(": ")[2] for line in self.lines[1:] if line.lower().startswith(f"{name}:")]


class RawHandler(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(OSError):
            while (request := self.read_request()) and self.answer(self.server.replies[request.name]):
                pass

    def read_request(self):
        lines = []
        while line := self.rfile.readline().removesuffix(b"\r\n"):
            lines.append(line.decode())
        if not lines:
            return None
        request = Heard(lines[0].split()[1].split("/ask/")[1].split("/")[0], lines, b"", self.client_address)
        length = request.values("content-length") or [0]
        self.server.heard.append(request._replace(body=self.rfile.read(int(length[0]))))
        return request

    def answer(self, steps):
        for step in steps if isinstance(steps, list) else [steps]:
            if step is RESET:
                self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                self.connection.close()
            if step in (HANG_UP, RESET):
                return False
            self.connection.sendall(step)
        return True


class RawServer(socketserver.ThreadingTCPServer):
    """Answers /ask/NAME with the bytes of that name, or a list of writes. It hangs up only where it is told to."""

    daemon_threads = True
    request_queue_size = 256

    def __init__(self, replies, tls=None):
        super().__init__(("127.0.0.1", 0), RawHandler)
        self.replies, self.heard = replies, []
        self.host = f"127.0.0.1:{self.server_address[1]}"
        self.url = f"{'https' if tls else 'http'}://{self.host}/ask"
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)

    def provider(self, **keys):
        return {"id": "service", "type": "http", "url": self.url + "/{{ q }}", "timeout_ms": 10_000, **keys}

    @property
    def connections(self):
        """The names that were asked for on each connection."""
        peers = dict.fromkeys(request.peer for request in self.heard)
        return [[request.name for request in self.heard if request.peer == peer] for peer in peers]


@pytest.fixture
def serve_raw():
    with contextlib.ExitStack() as stack:

        def start(replies, tls=None):
            server = stack.enter_context(RawServer(replies, tls))
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            stack.callback(server.shutdown)
            return server

        yield start


def ask(project, server, env=None, **keys):
    """One case for each reply, in order. None has an assertion, so whatever is taken for an answer passes."""
    project.suite(providers=[server.provider(**keys)], runner=NO_RETRIES, tests=asking(server.replies))
    return project.run("-j", 1, env=env)


def each_followed(replies):
    """With a sound reply after each. That also keeps the run from giving up on the server."""
    pairs = [((name, reply), (f"after-{name}", counted(b"fresh"))) for name, reply in replies.items()]
    return dict(itertools.chain.from_iterable(pairs))


def assert_refused(project, serve_raw, replies, causes):
    """Each is an error that gives its cause, and the next case gets its own answer on a new connection."""
    server = serve_raw(each_followed(replies))
    result = ask(project, server)
    assert column(result, "output") == {name: None if name in replies else "fresh" for name in server.replies}
    assert (result.code, {case["error_class"] for case in result.cases[::2]}) == (3, {"provider_unavailable"})
    errors = column(result, "error")
    assert {name: errors[name] for name in replies if causes[name] not in errors[name]} == {}
    assert [names[-1] for names in server.connections[:-1]] == list(replies)


# ---- Where a body ends (6.3 and 7.1)


def test_a_counted_body_is_read_to_its_length(project, serve_raw):
    replies = {
        "plain": counted(),
        "any-case": OK + b"cOnTeNt-LeNgTh: 5\r\n\r\nhello",
        "tight": OK + b"Content-Length:5\r\n\r\nhello",
        "padded": OK + b"Content-Length: \t5 \t\r\n\r\nhello",
        "zeros": OK + b"Content-Length: 005\r\n\r\nhello",
        "said-twice": counted(b"hello", b"Content-Length: 5"),
        "identity": counted(b"hello", b"Transfer-Encoding: identity"),
        "no-reason": counted(start=b"HTTP/1.1 200 \r\n"),
        "no-space": counted(start=b"HTTP/1.1 200\r\n"),
        "latin-reason": counted(start=b"HTTP/1.1 200 Tr\xe8s bien\r\n"),
        "byte-by-byte": [bytes([byte]) for byte in counted()],
    }
    server = serve_raw(replies)
    assert column(ask(project, server), "output") == dict.fromkeys(replies, "hello")
    assert server.connections == [list(replies)]


def test_chunks_are_joined(project, serve_raw):
    replies = {
        "plain": CHUNKED + CHUNKS,
        "any-case": OK + b"TRANSFER-ENCODING: Chunked\r\n\r\n" + CHUNKS,
        "extensions": CHUNKED + b'2;a\r\nhe\r\n3 ; b=1;c="x;y"\r\nllo\r\n0;last\r\n\r\n',
        "zeros": CHUNKED + b"0005\r\nhello\r\n000\r\n\r\n",
        "trailers": CHUNKED + b"5\r\nhello\r\n0\r\nX-Sum: 1\r\nX-Time: 2\r\n\r\n",
        "byte-by-byte": [bytes([byte]) for byte in CHUNKED + CHUNKS],
        "last": counted(),
    }
    server = serve_raw(replies)
    assert column(ask(project, server), "output") == dict.fromkeys(replies, "hello")
    assert server.connections == [list(replies)]


def test_the_size_of_a_chunk_is_hexadecimal_in_either_case(project, serve_raw):
    sizes = {"10": 16, "1a": 26, "1A": 26, "aB": 171}
    replies = {size: CHUNKED + b"%s\r\n%s\r\n0\r\n\r\n" % (size.encode(), b"x" * n) for size, n in sizes.items()}
    assert column(ask(project, serve_raw(replies)), "output") == {size: "x" * n for size, n in sizes.items()}


def test_a_server_may_hang_up_after_the_last_chunk(project, serve_raw):
    ends = {"at-once": b"", "half-a-line": b"\r", "in-a-trailer": b"X-Su", "after-a-trailer": b"X-Sum: 1\r\n"}
    replies = {name: [CHUNKED + b"5\r\nhello\r\n0\r\n" + end, HANG_UP] for name, end in ends.items()}
    replies["next"] = counted()
    assert column(ask(project, serve_raw(replies)), "output") == dict.fromkeys(replies, "hello")


def test_a_body_with_no_length_ends_with_its_connection(project, serve_raw):
    replies = {
        "new": [OK + b"\r\nhe", b"llo", HANG_UP],
        "old": [b"HTTP/1.0 200 OK\r\n\r\nhello", HANG_UP],
        "said-to-close": [OK + b"Connection: close\r\n\r\nhello", HANG_UP],
        "said-to-stay": [OK + b"Connection: keep-alive\r\n\r\nhello", HANG_UP],
    }
    assert column(ask(project, serve_raw(replies)), "output") == dict.fromkeys(replies, "hello")


@pytest.mark.parametrize("secure", [False, True], ids=["http", "https"])
def test_a_long_body_that_looks_like_framing_is_kept_whole(project, serve_raw, request, secure):
    body = b"".join(b"%d \xc3\xa9\r\n0\r\n\r\n%s" % (n, counted()) for n in range(3000))
    pieces = [body[at : at + 70_001] for at in range(0, len(body), 70_001)]
    replies = {
        "counted": counted(body),
        "chunked": CHUNKED + b"".join(b"%x\r\n%s\r\n" % (len(piece), piece) for piece in [*pieces, b""]),
        "closed": [OK + b"\r\n" + body, HANG_UP],
    }
    authority = request.getfixturevalue("authority") if secure else None
    server = serve_raw(replies, authority and authority.right)
    result = ask(project, server, env={"SSL_CERT_FILE": authority and authority.file})
    assert column(result, "output") == dict.fromkeys(replies, body.decode())


def test_chunks_override_a_length(project, serve_raw):
    replies = {
        "shorter": OK + b"Content-Length: 2\r\nTransfer-Encoding: chunked\r\n\r\n" + CHUNKS,
        "longer": OK + b"Transfer-Encoding: chunked\r\nContent-Length: 500\r\n\r\n" + CHUNKS,
        "huge": OK + b"Transfer-Encoding: chunked\r\nContent-Length: 99999999999\r\n\r\n" + CHUNKS,
    }
    assert column(ask(project, serve_raw(replies)), "output") == dict.fromkeys(replies, "hello")


def test_no_body_is_waited_for_where_there_is_none(project, serve_raw):
    empty = b"HTTP/1.1 204 No Content\r\n"
    replies = {
        "bare": empty + b"\r\n",
        "with-a-length": empty + b"Content-Length: 5\r\n\r\n",
        "with-chunks": empty + b"Transfer-Encoding: chunked\r\n\r\n",
        "zero": counted(b""),
        "no-chunks": CHUNKED + b"0\r\n\r\n",
        "unchanged": b"HTTP/1.1 304 Not Modified\r\nContent-Length: 5\r\n\r\n",
    }
    result = ask(project, serve_raw(replies), output_expr="[response.status, response.text]")
    assert list(column(result, "output").values()) == [*[[204, ""]] * 3, *[[200, ""]] * 2, None]
    assert "HTTP 304" in result.by_id["unchanged"]["error"]


def test_two_different_lengths_are_refused(project, serve_raw):
    replies = {
        "short-first": counted(b"hello", b"Content-Length: 2"),
        "long-first": counted(b"hello", b"content-length: 50"),
        "apart": counted(b"hello", b"Content-Length: 2", b"X-Between: 1"),
    }
    assert_refused(project, serve_raw, replies, dict.fromkeys(replies, "states the length"))


def test_a_length_that_is_no_number_is_refused(project, serve_raw):
    lengths = {"word": b"many", "minus": b"-5", "plus": b"+5", "hex": b"0x5", "empty": b"", "list": b"5, 6"}
    lengths |= {"longer": b"5, 55", "spaced": b"5 5", "fraction": b"5.0"}
    replies = {name: [OK + b"Content-Length: %s\r\n\r\nhel" % length, HANG_UP] for name, length in lengths.items()}
    assert_refused(project, serve_raw, replies, dict.fromkeys(replies, "states the length"))


def test_a_list_of_one_length_is_that_length(project, serve_raw):
    head = OK + b"Content-Length: 5, 5\r\n\r\n"
    server = serve_raw({"whole": head + b"hello", "cut": [head + b"hel", HANG_UP]})
    assert column(ask(project, server), "output") == {"whole": "hello", "cut": None}


def test_transfer_encodings_on_two_lines_are_one_list(project, serve_raw):
    def coded(first, second):
        return OK + b"Transfer-Encoding: %s\r\nTransfer-Encoding: %s\r\n\r\n" % (first, second) + CHUNKS

    replies = {"under": coded(b"gzip", b"chunked"), "over": coded(b"chunked", b"gzip")}
    assert_refused(project, serve_raw, replies, dict.fromkeys(replies, "gzip"))


def test_chunked_may_be_said_twice(project, serve_raw):
    replies = {
        "two-lines": OK + b"Transfer-Encoding: chunked\r\n" * 2 + b"\r\n" + CHUNKS,
        "any-case": OK + b"Transfer-Encoding: chunked\r\nX-Between: 1\r\ntransfer-encoding: Chunked\r\n\r\n" + CHUNKS,
        "one-line": OK + b"Transfer-Encoding: chunked, chunked\r\n\r\n" + CHUNKS,
    }
    server = serve_raw(replies)
    assert column(ask(project, server), "output") == dict.fromkeys(replies, "hello")
    assert server.connections == [list(replies)]


def test_an_unknown_transfer_encoding_is_refused(project, serve_raw):
    codings = {"gzip": "gzip", "under": "gzip, chunked", "over": "chunked, gzip"}
    replies = {name: OK + f"Transfer-Encoding: {coding}\r\n\r\n".encode() + CHUNKS for name, coding in codings.items()}
    replies["counted"], codings["counted"] = counted(b"hello", b"Transfer-Encoding: br"), "br"
    assert_refused(project, serve_raw, replies, {name: f'encoding "{coding}"' for name, coding in codings.items()})


def test_a_malformed_chunk_is_refused(project, serve_raw):
    sizes = {"blank": b"", "word": b"five", "minus": b"-5", "plus": b"+5", "prefix": b"0x5", "underscore": b"0_5"}
    replies = {name: CHUNKED + size + b"\r\nhello\r\n0\r\n\r\n" for name, size in sizes.items()}
    causes = {**dict.fromkeys(sizes, "has no size"), "overlong": "longer than it says"}
    assert_refused(project, serve_raw, {**replies, "overlong": CHUNKED + b"2\r\nhello\r\n0\r\n\r\n"}, causes)


# ---- Replies that are cut off (8), or are none


@pytest.mark.parametrize("whole", [counted(), CHUNKED + CHUNKS.removesuffix(b"\r\n")], ids=["counted", "chunked"])
def test_a_reply_that_is_cut_off_at_any_byte_is_an_error(project, serve_raw, whole):
    replies = {str(end): [whole[:end], HANG_UP] for end in range(len(whole))}
    assert_refused(project, serve_raw, replies, dict.fromkeys(replies, "the reply"))


@posix_only
def test_a_reset_does_not_end_a_body(project, serve_raw):
    starts = {"counted": counted()[:-2], "chunked": CHUNKED + b"2\r\nhe\r\n", "closed": OK + b"\r\nhel"}
    replies = {name: [start, RESET] for name, start in starts.items()}
    assert_refused(project, serve_raw, replies, dict.fromkeys(replies, "reset"))


def test_a_models_reply_with_no_length_is_known_to_be_cut_off_by_its_json(project, serve_raw):
    whole = OK + b"\r\n" + json.dumps(openai_reply("hello")).encode()
    server = serve_raw({"whole": [whole, HANG_UP], "cut": [whole[:-1], HANG_UP]})
    model = {"type": "openai", "model": "m", "request": {"auth": "none"}}
    providers = [{**model, "id": name, "base_url": f"{server.url}/{name}"} for name in server.replies]
    project.suite(providers=providers, runner=NO_RETRIES, tests=asking(["hi"]))
    assert [(case["status"], case["output"]) for case in project.run().cases] == [("pass", "hello"), ("error", None)]


def test_what_is_not_http_is_refused(project, serve_raw):
    starts = {
        "ssh": b"SSH-2.0-OpenSSH_9.2",
        "json": b'{"output": "hello"}',
        "binary": b"\x15\x03\x01\x00\x02\x02\xff",
        "two": b"HTTP/2 200",
        "lower-case": b"http/1.1 200 OK",
        "no-status": b"HTTP/1.1 OK",
        "short-status": b"HTTP/1.1 20 OK",
        "long-status": b"HTTP/1.1 2000 OK",
    }
    replies = {name: counted(start=start + b"\r\n") for name, start in starts.items()}
    causes = {**dict.fromkeys(replies, "is not HTTP/1.1"), "ssh": "SSH-2.0-OpenSSH_9.2"}
    assert_refused(project, serve_raw, replies, causes)


# ---- The head (2.2, 4 and 5)


def test_interim_replies_leave_no_trace(project, serve_raw):
    go_on, hints = b"HTTP/1.1 100 Continue\r\n\r\n", b"HTTP/1.1 103 Early Hints\r\nLink: </a.css>\r\n\r\n"
    replies = {
        "continue": go_on + counted(),
        "hints": hints + counted(),
        "several": [go_on, hints, hints, counted()],
        "with-framing": b"HTTP/1.1 103 Early Hints\r\nContent-Length: 2\r\n\r\n" + counted(),
    }
    server = serve_raw({**replies, "only": [go_on, HANG_UP]})
    result = ask(project, server, output_expr="[response.status, response.headers, response.text]")
    final = [200, {"content-length": "5"}, "hello"]
    assert column(result, "output") == {**dict.fromkeys(replies, final), "only": None}
    assert server.connections == [list(server.replies)]


def test_headers_are_read_as_they_were_meant(project, serve_raw):
    headers = {
        "folded": (b"X-Note: one\r\n  two\r\n\tthree", "one two three"),
        "folded-length": (b"X-Note: one\r\n Content-Length: 2", "one Content-Length: 2"),
        "colons": (b"X-Note: 12:30: noon", "12:30: noon"),
        "empty": (b"X-Note:", ""),
        "latin": (b"X-Note: \xa0caf\xe9\x85", "\xa0café\x85"),
        "repeated": (b"X-Note: first\r\nx-note: last", "last"),
    }
    server = serve_raw({name: counted(b"hello", line) for name, (line, _) in headers.items()})
    result = ask(project, server, output_expr="[response.headers['x-note'], response.text]")
    assert column(result, "output") == {name: [value, "hello"] for name, (_, value) in headers.items()}


def test_a_value_may_start_on_a_folded_line(project, serve_raw):
    replies = {
        "cut": [OK + b"Content-Length:\r\n 5\r\n\r\nhel", HANG_UP],
        "chunked": OK + b"Transfer-Encoding:\r\n chunked\r\n\r\n" + CHUNKS,
    }
    assert column(ask(project, serve_raw(replies)), "output") == {"cut": None, "chunked": "hello"}


def test_a_space_before_the_colon_does_not_hide_the_framing(project, serve_raw):
    replies = {
        "cut": [OK + b"Content-Length : 5\r\n\r\nhel", HANG_UP],
        "chunked": [OK + b"Transfer-Encoding : chunked\r\n\r\n" + CHUNKS, HANG_UP],
    }
    assert column(ask(project, serve_raw(replies)), "output") == {"cut": None, "chunked": "hello"}


def test_a_bare_line_feed_ends_a_line(project, serve_raw):
    replies = {
        "counted": counted().replace(b"\r", b""),
        "chunked": (CHUNKED + CHUNKS).replace(b"\r", b""),
        "mixed": b"HTTP/1.1 200 OK\nContent-Length: 5\r\n\nhello",
    }
    assert column(ask(project, serve_raw(replies)), "output") == dict.fromkeys(replies, "hello")


def test_a_trailer_does_not_replace_a_header(project, serve_raw):
    reply = OK + b"X-Note: head\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nhello\r\n0\r\nX-Note: tail\r\n\r\n"
    result = ask(project, serve_raw({"a": reply}), output_expr="response.headers['x-note']")
    assert column(result, "output") == {"a": "head"}


def numbered(count):
    return [b"X-%d: a" % n for n in range(count)]


def line_of(size):
    """A header that takes this many bytes with its line break."""
    return b"X-Long: ".ljust(size - 2, b"a")


def test_a_head_may_be_as_large_as_the_limits(project, serve_raw):
    replies = {"many": counted(b"hello", *numbered(199)), "long": counted(b"hello", line_of(65_536))}
    assert column(ask(project, serve_raw(replies)), "output") == dict.fromkeys(replies, "hello")


def test_a_head_past_a_limit_is_an_error_that_names_it(project, serve_raw):
    many = {
        "headers": counted(b"hello", *numbered(200)),
        "one-name": counted(b"hello", *[b"X-Note: a"] * 200),
        "folds": counted(b"hello", b"X-Note: a", *[b" b"] * 200),
        "trailers": CHUNKED + b"0\r\n" + b"\r\n".join(numbered(201)) + b"\r\n\r\n",
    }
    long = {
        "header": counted(b"hello", line_of(65_537)),
        "status": OK.strip() + b"K" * 70_000,
        "extension": CHUNKED + b"5;" + b"x" * 70_000,
    }
    causes = {**dict.fromkeys(many, "limit of 200 headers"), **dict.fromkeys(long, "limit of 65,536 bytes")}
    assert_refused(project, serve_raw, {**many, **long}, causes)


# ---- Keeping a connection (9.3), and bytes that belong to no reply (6.3)


def test_a_connection_is_kept_unless_the_reply_says_otherwise(project, serve_raw):
    kept = {
        "plain": counted(),
        "said-to-stay": counted(b"hello", b"Connection: keep-alive"),
        "not-found": counted(start=b"HTTP/1.1 404 Not Found\r\n"),
        "empty": b"HTTP/1.1 204 No Content\r\n\r\n",
    }
    closed = {
        "close": counted(b"hello", b"Connection: close"),
        "any-case": counted(b"hello", b"CONNECTION: Close"),
        "in-a-list": counted(b"hello", b"Connection: x-hop, close"),
        "first-line": counted(b"hello", b"Connection: close", b"Connection: x-hop"),
        "last-line": counted(b"hello", b"Connection: x-hop", b"Connection: close"),
        "chunked": OK + b"Connection: close\r\nTransfer-Encoding: chunked\r\n\r\n" + CHUNKS,
        "old": counted(start=b"HTTP/1.0 200 OK\r\n"),
    }
    server = serve_raw({**closed, **kept})
    outputs = column(ask(project, server), "output")
    assert [outputs[name] for name in closed] == ["hello"] * len(closed)
    assert server.connections == [*([name] for name in closed), list(kept)]


STALE = counted(b"stale")


@pytest.mark.parametrize("secure", [False, True], ids=["http", "https"])
def test_bytes_after_a_reply_are_not_the_next_answer(project, serve_raw, request, secure):
    overlong = {
        "counted": counted() + STALE,
        "chunked": CHUNKED + CHUNKS + STALE,
        "line-break": counted() + b"\r\n",
        "text": counted() + b", world",
        "empty": b"HTTP/1.1 204 No Content\r\nContent-Length: %d\r\n\r\n%s" % (len(STALE), STALE),
    }
    authority = request.getfixturevalue("authority") if secure else None
    server = serve_raw(each_followed(overlong), authority and authority.right)
    outputs = column(ask(project, server, env={"SSL_CERT_FILE": authority and authority.file}), "output")
    assert [outputs[name] for name in overlong] == ["hello"] * 4 + [""]
    assert [outputs[f"after-{name}"] for name in overlong] == ["fresh"] * 5


def test_bytes_that_wait_unread_after_a_long_reply_are_not_the_next_answer(project, serve_raw):
    server = serve_raw({"long": counted(b"x" * 12_000) + STALE, "next": counted(b"fresh")})
    assert column(ask(project, server), "output") == {"long": "x" * 12_000, "next": "fresh"}


@pytest.mark.parametrize("shape", ["long", "head-apart"])
def test_bytes_that_tls_has_decrypted_are_not_the_next_answer(project, serve_raw, authority, shape):
    first = counted(b"x" * 12_000) + STALE if shape == "long" else [counted()[:-5], b"hello" + STALE]
    server = serve_raw({"first": first, "next": counted(b"fresh")}, authority.right)
    assert column(ask(project, server, env={"SSL_CERT_FILE": authority.file}), "output")["next"] == "fresh"


def test_a_connection_with_bytes_left_over_is_not_used_again(project, serve_raw):
    server = serve_raw({"a": counted() + b", wor", "b": counted(b"fresh")})
    assert column(ask(project, server), "output") == {"a": "hello", "b": "fresh"}
    assert server.connections == [["a"], ["b"]]


# ---- Requests (3.2 and 6.2)


def sent(project, serve_raw, **keys):
    server = serve_raw({"a": counted()})
    assert column(ask(project, server, **keys), "output") == {"a": "hello"}
    (request,) = server.heard
    return server, request


def test_a_request_names_its_host_first_and_counts_its_body_in_bytes(project, serve_raw):
    server, request = sent(project, serve_raw, body="é😀\r\n.", headers={"Content-Type": "text/plain"})
    assert request.lines[:2] == ["POST /ask/a HTTP/1.1", f"Host: {server.host}"]
    assert (request.values("content-length"), request.body) == (["9"], "é😀\r\n.".encode())
    names = sorted(line.partition(":")[0].lower() for line in request.lines[1:])
    assert names == ["accept-encoding", "content-length", "content-type", "host", "user-agent"]
    assert request.values("accept-encoding") == ["identity"]


@pytest.mark.parametrize("method", ["GET", "DELETE", "POST", "PUT", "PATCH"])
def test_no_body_has_a_length_only_where_the_method_expects_a_body(project, serve_raw, method):
    _, request = sent(project, serve_raw, method=method)
    assert request.lines[0] == f"{method} /ask/a HTTP/1.1"
    assert request.values("content-length") == ([] if method in ("GET", "DELETE") else ["0"])


def test_a_body_has_a_length_whatever_the_method(project, serve_raw):
    _, request = sent(project, serve_raw, method="DELETE", body=[1])
    assert (request.values("content-length"), request.body) == (["3"], b"[1]")


def test_a_header_of_the_suite_replaces_the_usual_one(project, serve_raw):
    headers = {"HOST": "app.test", "User-Agent": "mine", "Accept-Encoding": "*;q=0", "Content-Length": "3"}
    _, request = sent(project, serve_raw, headers=headers, body=[1])
    assert [request.values(name.lower()) for name in headers] == [[value] for value in headers.values()]


def test_a_redirect_to_get_drops_the_length_with_the_body(project, serve_raw):
    server = serve_raw({"a": counted(b"moved", b"Location: /ask/b", start=b"HTTP/1.1 303 See\r\n"), "b": counted()})
    assert column(ask(project, server, body=[1]), "output") == {"a": "hello", "b": "hello"}
    assert [(request.lines[0], request.values("content-length")) for request in server.heard[:2]] == [
        ("POST /ask/a HTTP/1.1", ["3"]),
        ("GET /ask/b HTTP/1.1", []),
    ]


def test_a_proxy_is_told_the_servers_host_and_not_its_own(project, serve_raw):
    server, proxy = serve_raw({"a": counted(b"direct")}), serve_raw({"a": counted(b"relayed")})
    assert column(ask(project, server, env={"http_proxy": f"http://{proxy.host}"}), "output") == {"a": "relayed"}
    assert proxy.heard[0].lines[:2] == [f"POST {server.url}/a HTTP/1.1", f"Host: {server.host}"]


@pytest.mark.parametrize(
    ("scheme", "host", "port", "header"),
    [
        ("http", "app.test", 80, "app.test"),
        ("https", "app.test", 443, "app.test"),
        ("http", "app.test", 443, "app.test:443"),
        ("https", "app.test", 80, "app.test:80"),
        ("http", "::1", 80, "[::1]"),
        ("http", "::1%lo", 8000, "[::1]:8000"),
        ("https", "bücher.test", 8443, "xn--bcher-kva.test:8443"),
    ],
)
def test_a_host_is_spelled_as_in_a_url(scheme, host, port, header):
    assert host_header(scheme, host, port) == header


@pytest.mark.parametrize("headers", [{"x-note": "a\r\nb: c"}, {"x-note": "a\n"}, {"x-note": "a\rb"}, {"x\ny": "a"}])
def test_a_header_cannot_start_another(headers):
    with pytest.raises(ValueError, match="newline"):
        request_bytes(HttpRequest("GET", "http://app.test/", headers), "app.test", "/")
