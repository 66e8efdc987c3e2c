import re

import pytest
from typer.testing import CliRunner

from dicomnode.cli.users import users
from dicomnode.console.accounts import BadAccount, Role
from dicomnode.service.worklist import audit_trail
from tests.dicomnode.console.desk import PASSWORD, text_of


def command(desk, *arguments, typed=None):
    return CliRunner().invoke(users, [*arguments, "--data-dir", str(desk.node.folder.root)], typed)


def test_no_secret_is_stored_and_only_the_owner_reads_the_hashes(desk):
    desk.user()
    key = desk.console.accounts.add_sender("pacs")
    store = desk.node.folder.root / "console" / "accounts.sqlite"
    assert not any(secret.encode() in store.read_bytes() for secret in (PASSWORD, key, desk.token))
    assert store.stat().st_mode & 0o077 == 0


def test_names_that_differ_in_case_or_spacing_are_one_user(desk):
    accounts = desk.console.accounts
    accounts.add_person("Zoë  Reviewer", Role.REVIEWER, PASSWORD)
    assert accounts.by_password(" ZOË reviewer", PASSWORD).name == "Zoë Reviewer"
    with pytest.raises(BadAccount, match="already"):
        accounts.add_sender("zoë reviewer")


@pytest.mark.parametrize("name", ["", "Token", "node", "a\\b", "a^b", "a\x1bb", "x" * 65])
def test_a_name_that_a_report_could_not_carry_is_refused(desk, name):
    with pytest.raises(BadAccount):
        desk.console.accounts.add_person(name, Role.REVIEWER, PASSWORD)


def test_the_tokens_holder_adds_and_removes_users_on_the_page(desk):
    admin, form = desk.with_token(), {"name": "Reviewer One", "role": "reviewer"}
    assert "12 to 256" in text_of(admin.post("/users", data={**form, "password": "short"}))
    admin.post("/users", data={**form, "password": PASSWORD})
    page = admin.post("/users", data={"name": "pacs", "role": "sender"}).text
    assert desk.console.accounts.by_key(re.search('id="key">(.*?)<', page)[1]).name == "pacs"
    reviewer = desk.user()
    admin.post("/users/remove", data={"name": "reviewer one"})
    assert reviewer.get("/").status_code == 401
    assert "remove user Reviewer One" in text_of(admin.get("/audit"))


def test_a_new_password_needs_the_old_one_and_ends_the_other_sessions(desk):
    here, there = desk.user(), desk.user()
    assert here.submit("/password", old="wrong", new="another long one").status_code == 422
    here.submit("/password", old=PASSWORD, new="another long one")
    assert (here.get("/password").status_code, there.get("/").status_code) == (200, 401)
    assert desk.console.accounts.by_password("Reviewer One", "another long one")


def test_the_command_changes_the_accounts_of_a_running_node(desk):
    assert command(desk, "add", "Reviewer One", typed=f"{PASSWORD}\r\n").exit_code == 0
    reviewer = desk.user()
    key = command(desk, "add", "pacs", "--role", "sender").stdout.strip()
    assert desk.console.accounts.by_key(key).role is Role.SENDER
    assert command(desk, "list").stdout == "sender    pacs\nreviewer  Reviewer One\n"
    command(desk, "password", "Reviewer One", typed="another long one\n")
    assert reviewer.get("/").status_code == 401
    command(desk, "remove", "pacs")
    assert audit_trail(desk.ledger)[0].action == "remove_user"
    assert "no user 'pacs'" in command(desk, "remove", "pacs").stderr
    link = command(desk, "token").stdout.strip()
    assert desk.stranger().get(link).status_code == 303
    assert desk.with_token().get("/").status_code == 401
