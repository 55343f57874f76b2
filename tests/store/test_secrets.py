"""Where the token goes, and what is shown of a URL."""

import ssl
import traceback
from http.server import BaseHTTPRequestHandler

import pytest
import trustme

from sharkbench.errors import RequestError
from sharkbench.errors.secrets import without_secrets
from sharkbench.store import transfer
from sharkbench.store.remotes import http, open_remote
from sharkbench.tank import transfers
from tests.records import pull
from tests.servers import serving
from tests.support import wait_until


class Listener(BaseHTTPRequestHandler):
    """Notes the token of each request, and answers with `server.answer(request)`, which is raw HTTP."""

    def do_GET(self):
        self.server.requests.append(self.headers.get("Authorization"))
        self.wfile.write(self.server.answer(self).encode())


def answering(status, *headers, **settings):
    lines = "\r\n".join([f"HTTP/1.0 {status} Status", *headers, "", ""])
    return serving(Listener, answer=lambda request: lines, **settings)


def refusal_of(url):
    with pytest.raises(RequestError) as caught:
        list(open_remote(url).read("index.json"))
    return str(caught.value)


@pytest.fixture(autouse=True)
def token(monkeypatch):
    monkeypatch.setattr(transfer, "ATTEMPTS", 2)
    monkeypatch.setattr(transfer.BACKOFF, "max", 0.01)
    monkeypatch.setenv("SHARKBENCH_TANK_TOKEN", "sesame")


def test_the_token_goes_only_to_the_configured_origin(monkeypatch):
    with answering(401) as own, answering(401) as other:
        assert "only to the tank in SHARKBENCH_TANK" in refusal_of(own.url)
        monkeypatch.setenv("SHARKBENCH_TANK", f"{own.url}/tank")
        for url in (f"{own.url}/another", other.url, own.url.replace("127.0.0.1", "localhost")):
            refusal_of(url)
        monkeypatch.setenv("SHARKBENCH_TANK", own.url.replace("http", "https"))
        refusal_of(own.url)
    assert (own.requests, other.requests) == ([None, "Bearer sesame", None, None], [None])


def test_the_token_follows_no_redirect_to_another_origin(tmp_path, monkeypatch):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    with answering(401) as other, answering(302, f"Location: {other.url}/index.json", tls=tls) as own:
        monkeypatch.setenv("SHARKBENCH_TANK", own.url)
        refusal_of(own.url)
    assert (own.requests, other.requests) == (["Bearer sesame"], [None])


def test_the_token_never_travels_in_the_clear(monkeypatch):
    with answering(401) as own, answering(401) as proxy:
        for name in ("no_proxy", "NO_PROXY", "HTTP_PROXY"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("SHARKBENCH_TANK", own.url)
        refusal_of(own.url)
        assert (own.requests, proxy.requests) == (["Bearer sesame"], [])
        monkeypatch.setattr(http, "_is_loopback", lambda host: False)
        assert "never sent over plain HTTP" in refusal_of(own.url)
        assert proxy.requests == [None]


def test_what_counts_as_loopback():
    hosts = ["localhost", "127.0.0.1", "::1", "127.0.0.1.example", "localhost.example", "192.0.2.1"]
    assert list(filter(http._is_loopback, hosts)) == hosts[:3]


@pytest.mark.parametrize(
    "answer",
    [
        lambda request: wait_until(lambda: request.server.is_over) and "",
        lambda request: "",
        lambda request: f"no HTTP: {request.path}\r\n\r\n",
        lambda request: f"HTTP/1.0 302 Found\r\nLocation: {request.path}\r\n\r\n",
        lambda request: "HTTP/1.0 302 Found\r\nLocation: ftp://127.0.0.1/x?other=hunter2\r\n\r\n",
        *(lambda request, status=status: f"HTTP/1.0 {status} {request.path}\r\n\r\n" for status in (403, 404, 503)),
    ],
    ids=["timeout", "hang-up", "garbage", "loop", "bad redirect", "403", "404", "503"],
)
def test_no_error_log_or_traceback_shows_a_query_or_a_password(tmp_path, monkeypatch, caplog, answer):
    monkeypatch.setattr(http, "SILENT_SECONDS", 0.2)
    monkeypatch.setattr(transfer.log, "handlers", [caplog.handler])
    secret = "hunter2"
    with serving(Listener, answer=answer, is_over=False) as server, caplog.at_level("DEBUG", "sharkbench"):
        url = server.url.replace("//", f"//me:{secret}@") + f"/tank?to=a@b c&signature={secret}"
        with pytest.raises(RequestError, match=f"{server.url}/tank") as caught:
            pull(tmp_path, url)
        server.is_over = True
    assert secret not in "".join(traceback.format_exception(caught.value)) + caplog.text


@pytest.mark.parametrize(
    "url",
    [
        "127.0.0.1:1/tank?signature=hunter2",
        "localhost/tank?signature=hunter2&next=http://x",
        "me:hunter2@127.0.0.1/tank",
        "http:/127.0.0.1/tank?signature=hunter2",
        "http://me:hunter2/x@127.0.0.1/tank",
        "http://me:hunter2?x@127.0.0.1/tank",
        "s3://key:hunter2/x@bucket/tank",
        "gs://bucket/tank?signature=hunter2",
        "hf://hunter2@datasets/me/tank",
    ],
)
def test_a_mistyped_url_is_refused_without_its_secret(url):
    with pytest.raises(RequestError) as caught:
        open_remote(url)
    assert "hunter2" not in str(caught.value)


def test_a_url_in_the_place_of_a_name_is_not_shown(tmp_path):
    with pytest.raises(RequestError, match=r"^A URL is no model's name[^?]*$"):
        transfers.push(str(tmp_path), ["http://127.0.0.1/tank?signature=hunter2"], None, {})


def test_the_rest_of_a_text_stays():
    text = "Is hf://datasets/me/tank@v2 there? Ask me@home."
    assert without_secrets(f"{text} See http://a:b@c/d?e#f") == f"{text} See http://c/d"
