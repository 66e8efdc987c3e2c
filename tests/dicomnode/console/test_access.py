import re

import pytest
from pydantic import ValidationError

from dicomnode.console.access import MAX_FOR_NAME, MAX_FOR_NAME_AT_ADDRESS
from dicomnode.console.accounts import Role
from dicomnode.console.app import ROUTERS
from dicomnode.console.sessions import ATTEMPT_WINDOW_S, LONGEST_SESSION_S
from dicomnode.console.settings import ConsoleSettings
from dicomnode.service.worklist import audit_trail
from tests.dicomnode.console.desk import HTML, PASSWORD
from tests.nodes import ct

OPEN = {"/login", "/healthz", "/metrics"}
ROUTES = [
    (method, re.sub("{.*?}", "1", route.path))
    for router in ROUTERS
    for route in router.routes
    for method in route.methods
    if route.path not in OPEN
]
PROXIED = {"host": "0.0.0.0", "proxies": ["192.0.2.0/24"], "names": ["Node.Example"]}


def sign_in(client, password=PASSWORD, **more):
    return client.post("/login", data={"name": "Reviewer One", "password": password, **more})


def test_every_other_route_needs_a_login_even_on_loopback(desk):
    desk.add(ct())
    client = desk.stranger()
    assert len(ROUTES) > 20
    assert {client.request(*route).status_code for route in ROUTES} == {401}


def test_a_senders_key_opens_no_page(desk):
    client, key = desk.stranger(), desk.console.accounts.add_sender("pacs")
    assert client.get("/login", params={"token": key}).status_code == 403
    client.headers["authorization"] = f"Bearer {key}"
    pages = [route for route in ROUTES if "dicomweb" not in route[1]]
    assert {client.request(*route).status_code for route in pages} == {403}


def test_every_change_needs_the_sessions_csrf_token(desk):
    client = desk.user(role=Role.ADMIN)
    client.headers["x-csrf-token"] = desk.user().csrf
    changes = [path for method, path in ROUTES if method == "POST" and "dicomweb" not in path]
    assert {client.post(path).status_code for path in changes} == {403}
    assert {client.post(path, data={"csrf": "é"}).status_code for path in changes} == {403}


def test_monitors_need_no_login_and_learn_nothing_of_patients(desk):
    desk.add(ct(PatientID="SECRET", PatientName="SECRET"))
    client = desk.stranger()
    assert client.get("/healthz").json()["problems"] == ["the DICOM port is closed"]
    assert client.get("/healthz").status_code == 503
    desk.node.listen()
    assert client.get("/healthz").json() == {"status": "ok", "problems": []}
    metrics = client.get("/metrics").text
    assert 'mediastinode_series{state="done"} 1.0' in metrics and "SECRET" not in metrics


def test_the_tokens_link_signs_in_and_leaves_the_address_bar(desk):
    client = desk.stranger()
    answer = client.get("/login", params={"token": desk.token})
    assert answer.headers["location"] == "/"
    assert "HttpOnly" in answer.headers["set-cookie"] and "SameSite" in answer.headers["set-cookie"]
    assert client.get("/").status_code == 200
    desk.console.accounts.new_token()
    assert client.get("/").status_code == 401


def test_a_login_returns_to_the_wanted_page_but_never_to_another_site(desk):
    desk.user()
    client = desk.stranger()
    assert client.get("/series/7", headers=HTML).headers["location"] == "/login?then=%2Fseries%2F7"
    assert sign_in(client, then="/series/7").headers["location"] == "/series/7"
    for then in ("//other.example", "/\\other.example", "https://other.example", "/\t/x"):
        assert sign_in(client, then=then).headers["location"] == "/"


def test_wrong_passwords_lock_a_name_at_that_address_for_a_while(desk):
    desk.user()
    client = desk.stranger()
    codes = [sign_in(client, "wrong").status_code for _ in range(MAX_FOR_NAME_AT_ADDRESS + 1)]
    assert codes == [401] * MAX_FOR_NAME_AT_ADDRESS + [429]
    assert sign_in(client).status_code == 429
    assert sign_in(desk.stranger("127.0.0.2")).status_code == 303
    desk.now += ATTEMPT_WINDOW_S
    assert sign_in(client).status_code == 303


def test_guesses_from_many_addresses_are_bounded_too(desk):
    desk.user()
    codes = [sign_in(desk.stranger(f"127.0.1.{n}"), "no").status_code for n in range(25)]
    assert codes.count(401) == MAX_FOR_NAME


def test_wrong_tokens_are_bounded_and_lock_nobody_out(desk):
    client = desk.stranger()
    assert [client.get("/login?token=no").status_code for _ in range(7)][-3:] == [401, 429, 429]
    assert desk.with_token().get("/").status_code == 200


def test_the_audit_trail_never_holds_what_was_typed_as_an_unknown_name(desk):
    desk.stranger().post("/login", data={"name": PASSWORD, "password": "x"})
    latest = audit_trail(desk.ledger)[0]
    assert (latest.actor, latest.action) == ("unknown", "sign_in_refused")


def test_a_page_that_only_refreshes_itself_does_not_keep_its_session(desk):
    client = desk.user()
    for expected in (200, 401):
        desk.now += 40 * 60
        assert client.get("/", headers={"x-refresh": "1"}).status_code == expected


def test_a_busy_session_ends_after_a_shift(desk):
    client, started = desk.user(), desk.now
    while client.get("/upload").status_code == 200:
        desk.now += 1800
    assert desk.now - started == LONGEST_SESSION_S


def test_signing_out_ends_the_session_on_the_node(desk):
    client = desk.user()
    cookies = dict(client.cookies)
    client.submit("/logout")
    client.cookies = cookies
    assert client.get("/").status_code == 401


def test_a_reviewer_is_no_administrator(desk):
    client = desk.user()
    pages = ("/users", "/audit", "/training", "/training.zip")
    assert {client.get(path).status_code for path in pages} == {403}
    assert client.submit("/users", name="B", role="admin", password=PASSWORD).status_code == 403


@pytest.mark.parametrize(
    "headers",
    [{"origin": "http://localhost:9"}, {"origin": "null"}, {"sec-fetch-site": "same-site"}],
)
def test_another_site_cannot_even_sign_in(desk, headers):
    desk.user()
    client = desk.stranger()
    client.headers.update(headers)
    assert sign_in(client).status_code == 403


def test_another_site_may_link_to_a_page_but_not_embed_it(desk):
    client = desk.user()
    client.headers["sec-fetch-site"] = "cross-site"
    assert client.get("/", headers={"sec-fetch-mode": "no-cors"}).status_code == 403
    headers = client.get("/", headers={"sec-fetch-mode": "navigate"}).headers
    assert "frame-ancestors 'none'" in headers["content-security-policy"]
    assert "unsafe" not in headers["content-security-policy"]
    assert headers["cache-control"] == "no-store"


@pytest.mark.parametrize("host", ["other.example", "localhost.other.example:8080", "[", ""])
def test_a_foreign_host_name_is_refused(desk, host):
    for path in ("/", "/login", "/metrics"):
        assert desk.with_token().get(path, headers={"host": host}).status_code == 400


def test_beyond_loopback_it_needs_tls_or_a_proxy():
    with pytest.raises(ValidationError, match="or `proxies` that provide TLS"):
        ConsoleSettings(host="0.0.0.0")
    with pytest.raises(ValidationError, match="leave out scheme, port and path"):
        ConsoleSettings(names=("node.example:8080",))


def test_only_the_declared_proxy_gets_pages_and_is_believed(open_desk):
    desk = open_desk(console=PROXIED)
    forwarded = {"x-forwarded-for": "203.0.113.5", "x-forwarded-proto": "https"}
    direct = desk.stranger("198.51.100.1", "http://node.example")
    assert direct.get("/login", headers={"x-forwarded-for": "192.0.2.1"}).status_code == 403
    assert direct.get("/metrics", headers={"host": "192.0.2.9:8080"}).status_code == 200
    proxy = desk.stranger("192.0.2.1", "http://node.example")
    answer = proxy.get("/login", params={"token": desk.token}, headers=forwarded)
    assert "Secure" in answer.headers["set-cookie"]
    assert audit_trail(desk.ledger)[0].detail == "203.0.113.5"


def test_a_large_form_is_refused_whether_or_not_it_states_its_length(desk):
    client, form = desk.stranger(), {"content-type": "application/x-www-form-urlencoded"}
    for path in ("/login", "/upload"):
        assert client.post(path, content=b"a" * 300_000, headers=form).status_code == 413
        assert client.post(path, content=iter([b"a" * 300_000]), headers=form).status_code == 413
