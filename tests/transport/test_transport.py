"""Connections: reuse, TLS, proxies, redirects, and replies that break off or never end."""

import base64
import contextlib
import select
import socket
import time

import pytest

from stubs import Reply, echo_model
from vendors import NO_RETRIES, QUICK_RETRIES, any_model, asking, calls_by_text, column, judge, scripted


def tunnel_to(stub):
    """A CONNECT proxy that leads to one stub."""

    def relay(request):
        near = request.handler.connection
        with socket.create_connection(stub.server_address) as far:
            near.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
            while ready := select.select([near, far], [], [], 30)[0]:
                if not (block := ready[0].recv(65536)):
                    return
                (far if ready[0] is near else near).sendall(block)

    return relay


def write_every_kind_of_call(project, stub):
    """Four requests: a model, a service, a grader, and one for embeddings."""
    providers = [
        stub.provider(),
        {"id": "service", "type": "http", "url": f"{stub.url}/ask", "body": {"messages": [{"content": "{{ q }}"}]}},
        stub.provider("embeddings", id="vectors"),
    ]
    checks = [{"type": "llm-rubric", "value": "Greets."}, {"type": "similar", "value": "hello"}]
    tests = [
        {**asking(["graded"], *checks)[0], "only_providers": ["model"]},
        {**asking(["served"])[0], "only_providers": ["service"]},
    ]
    project.suite(providers=providers, grader=judge(stub, "anthropic"), runner=NO_RETRIES, tests=tests)


EVERY_PATH = ["/ask", "/v1/chat/completions", "/v1/embeddings", "/v1/messages"]


def paths(stub):
    return sorted(request.path for request in stub.requests)


def connections(stub):
    return {request.handler.client_address for request in stub.requests}


def test_connections_are_reused(project, serve):
    stub = serve()
    project.suite(providers=[stub.provider()], tests=asking(range(30)))
    assert project.run("-j", 2).code == 0
    assert len(stub.requests) == 30
    assert len(connections(stub)) <= 2


@pytest.mark.parametrize("secure", [False, True], ids=["http", "https"])
def test_a_kept_connection_that_the_server_closed_costs_no_retry(project, serve, request, secure):
    def answer_and_close(request):
        request.handler.close_connection = True
        if hasattr(socket, "TCP_CORK"):  # the hang-up leaves with the answer, so that no request can come between them
            request.handler.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 1)
        return echo_model(request)

    authority = request.getfixturevalue("authority") if secure else None
    stub = serve(answer_and_close, tls=authority and authority.right)
    project.suite(providers=[stub.provider()], runner={**NO_RETRIES, "rate_limit": {"rps": 50}}, tests=asking(range(6)))
    result = project.run("-j", 1, env={"SSL_CERT_FILE": authority and authority.file})
    assert result.code == 0, result
    assert [case["attempts"] for case in result.cases] == [1] * len(stub.requests)


def test_a_private_ca_serves_every_kind_of_call(project, serve, authority):
    stub = serve(any_model, tls=authority.right)
    write_every_kind_of_call(project, stub)
    result = project.run(env={"SSL_CERT_FILE": authority.file})
    assert (result.code, paths(stub)) == (0, EVERY_PATH), result


def test_a_bad_certificate_gets_no_request_and_no_retry(project, serve, authority):
    unknown, misnamed = serve(tls=authority.right), serve(tls=authority.wrong)
    for stub, trusted in ((unknown, None), (misnamed, authority.file)):
        project.suite(providers=[stub.provider()], tests=asking(["hi"]))
        result = project.run(env={"SSL_CERT_FILE": trusted})
        (case,) = result.cases
        assert (result.code, case["error_class"], case["attempts"], stub.requests) == (3, "provider_unavailable", 1, [])
        assert "certificate" in case["error"] and "SSL_CERT_FILE" in case["error"]


def test_https_goes_through_a_connect_proxy_that_sees_only_its_own_login(project, serve, authority):
    stub = serve(any_model, tls=authority.right)
    proxy = serve(tunnel_to(stub))
    write_every_kind_of_call(project, stub)
    address = proxy.url.replace("//", "//me:p%40ss@")
    result = project.run("-j", 1, env={"SSL_CERT_FILE": authority.file, "HTTPS_PROXY": address})
    assert (result.code, paths(stub), len(connections(stub))) == (0, EVERY_PATH, 1), result
    (connect,) = proxy.requests
    assert (connect.method, connect.path) == ("CONNECT", stub.url.removeprefix("https://"))
    assert connect.headers["proxy-authorization"] == f"Basic {base64.b64encode(b'me:p@ss').decode()}"
    assert not any("proxy-authorization" in request.headers for request in stub.requests)


def test_plain_http_is_handed_to_its_proxy_whole(project, serve):
    stub, proxy = serve(), serve(any_model)
    write_every_kind_of_call(project, stub)
    result = project.run(env={"http_proxy": proxy.url})
    assert (result.code, paths(proxy), stub.requests) == (0, [stub.url + path for path in EVERY_PATH], []), result


@pytest.mark.parametrize("setting", [{"no_proxy": "other.test, 127.0.0.1"}, {"NO_PROXY": "*"}], ids=["named", "all"])
def test_a_host_in_no_proxy_is_reached_directly(project, serve, authority, setting):
    stub, proxy = serve(any_model, tls=authority.right), serve(lambda request: Reply("no", 403))
    write_every_kind_of_call(project, stub)
    result = project.run(env={"SSL_CERT_FILE": authority.file, "HTTPS_PROXY": proxy.url, **setting})
    assert (result.code, paths(stub), proxy.requests) == (0, EVERY_PATH, []), result


@pytest.mark.parametrize("secure", [False, True], ids=["http", "https"])
def test_an_error_names_the_proxy_but_not_its_password(project, serve, request, secure):
    stub = serve(tls=request.getfixturevalue("authority").right if secure else None)
    proxy = serve(lambda request: Reply("Forbidden", 403))
    project.suite(providers=[stub.provider()], runner=NO_RETRIES, tests=asking(["hi"]))
    address = proxy.url.replace("//", "//me:hunter2@")
    result = project.run(env={"HTTPS_PROXY": address, "HTTP_PROXY": address})
    assert (result.code, stub.requests) == (3, [])
    assert f"proxy 127.0.0.1:{proxy.server_port}" in result.cases[0]["error"]
    assert "hunter2" not in result.stdout + result.stderr


def test_a_redirect_is_followed_only_within_its_origin(project, serve):
    elsewhere = serve()

    def respond(request):
        if request.path == "/moved":
            return echo_model(request)
        status, _, place = request.last_text.partition(" ")
        location = {"here": "/moved", "away": f"{elsewhere.url}/v1/chat/completions", "round": request.path}[place]
        return Reply("", int(status), {"location": location})

    stub = serve(respond)
    followed, refused = ["307 here", "308 here"], ["301 away", "302 away", "303 away", "307 away", "307 round"]
    project.suite(providers=[stub.provider(request={})], tests=asking(followed + refused))
    result = project.run(env={"OPENAI_API_KEY": "sk-local"})
    assert result.statuses == {**dict.fromkeys(followed, "pass"), **dict.fromkeys(refused, "error")}
    assert elsewhere.requests == []
    assert elsewhere.url in result.by_id["307 away"]["error"]
    assert {request.headers["authorization"] for request in stub.requests} == {"Bearer sk-local"}


def raw(*blocks, pause=0.0, forever=b""):
    """Writes to the socket itself, and then hangs up or goes on until the client does."""

    def respond(request):
        with contextlib.suppress(OSError):
            request.handler.wfile.write(b"".join(blocks))
            while forever:
                request.handler.wfile.write(forever)
                time.sleep(pause)

    return respond


def stay_silent(request):
    request.handler.rfile.read(1)


OK = b"HTTP/1.1 200 OK\r\n"
CHUNKED = b"transfer-encoding: chunked\r\n\r\n"
WHOLE = b'{"choices": [{"message": {"content": "whole"}}]}'


def test_a_dropped_connection_is_retried(project, serve):
    drops = {
        "before-the-reply": raw(),
        "in-the-body": raw(OK, b"content-length: 500\r\n\r\n", WHOLE),
        "in-a-chunk": raw(OK, CHUNKED, b"%x\r\n%s\r\n" % (len(WHOLE), WHOLE)),
        "not-http": raw(b"SSH-2.0\r\n"),
    }
    stub = serve(scripted({**{name: [drop, echo_model] for name, drop in drops.items()}, "always": raw()}))
    project.suite(providers=[stub.provider()], runner=QUICK_RETRIES, tests=asking([*drops, "always"]))
    result = project.run()
    assert column(result, "output") == {**{name: name for name in drops}, "always": None}
    assert (result.by_id["always"]["error_class"], result.by_id["always"]["attempts"]) == ("provider_unavailable", 3)


def test_a_reply_is_read_however_its_end_is_marked(project, serve):
    replies = {
        "chunks": raw(OK, CHUNKED, *(b"1\r\n%c\r\n" % byte for byte in WHOLE), b"0\r\n\r\n"),
        "close": raw(b"HTTP/1.0 200 OK\r\n\r\n", WHOLE),
        "continue": raw(b"HTTP/1.1 100 Continue\r\n\r\n", OK, b"content-length: %d\r\n\r\n" % len(WHOLE), WHOLE),
    }
    project.suite(providers=[serve(scripted(replies)).provider()], runner=NO_RETRIES, tests=asking(replies))
    assert column(project.run(), "output") == dict.fromkeys(replies, "whole")


@pytest.mark.parametrize("secure", [False, True], ids=["http", "https"])
def test_the_timeout_bounds_the_whole_call(project, serve, request, secure):
    replies = {
        "silent": stay_silent,
        "in-the-head": raw(OK, b"x-slow: ", forever=b"a", pause=0.02),
        "in-the-body": raw(OK, b"content-length: 1000000\r\n\r\n", forever=b" ", pause=0.02),
        "in-chunks": raw(OK, CHUNKED, forever=b"1\r\n \r\n", pause=0.02),
        "after-an-answer": raw(OK, b"connection: close\r\n\r\n", WHOLE, forever=b" ", pause=0.02),
    }
    authority = request.getfixturevalue("authority") if secure else None
    stub = serve(scripted(replies), tls=authority and authority.right)
    runner = {**NO_RETRIES, "timeout_ms": 600_000}
    project.suite(providers=[stub.provider(timeout_ms=400)], runner=runner, tests=asking(replies))
    result = project.run(env={"SSL_CERT_FILE": authority and authority.file}, timeout=30)
    assert column(result, "error_class") == dict.fromkeys(replies, "provider_timeout")
    assert "timeout_ms" in result.cases[0]["error"]


def test_an_endless_or_huge_reply_is_cut_off_at_the_size_limit(project, serve):
    replies = {
        "endless": raw(OK, CHUNKED, forever=b"100000\r\n" + b" " * 0x100000 + b"\r\n"),
        "announced": raw(OK, b"content-length: 99999999999\r\n\r\n"),
    }
    stub = serve(scripted(replies))
    project.suite(providers=[stub.provider()], tests=asking([*replies, "fine"]))
    result = project.run()
    assert column(result, "error_class") == {**dict.fromkeys(replies, "provider_protocol"), "fine": None}
    assert "limit" in result.by_id["endless"]["error"]
    assert set(calls_by_text(stub).values()) == {1}


def test_a_server_that_is_not_listening_is_named(project):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
        provider = {"id": "service", "type": "http", "url": f"http://{address}/ask"}
        project.suite(providers=[provider], runner=QUICK_RETRIES, tests=asking(["hi"]))
        (case,) = project.run().cases
    assert (case["error_class"], case["attempts"]) == ("provider_unavailable", 3)
    assert address in case["error"]
