"""Who may sign in. SQLite, because `mediastinode users` changes it while the node runs."""

import hashlib
import hmac
import secrets
import sqlite3
import threading
import unicodedata
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from enum import StrEnum, auto
from pathlib import Path

from dicomnode.service.ledger import NODE

TOKEN = "token"  # the account of whoever holds the generated token
MIN_PASSWORD, MAX_PASSWORD = 12, 256
MAX_NAME = 64  # a DICOM person name

_VERSION = 1
_SCRYPT_COST = (2**15, 8, 3)  # N, r and p: one of OWASP's equivalent settings, in 32 MiB
_HASHING = threading.Semaphore(2)  # bounds the memory that a flood of sign-ins can take
_NAME_SEPARATORS = "\\^=:"  # of DICOM person names and of HTTP Basic


class BadAccount(Exception):
    """The message is fit to show."""


class Role(StrEnum):
    REVIEWER = auto()
    ADMIN = auto()  # also manages accounts, reads the audit trail and exports the training set
    SENDER = auto()  # a machine that may use STOW-RS, and sees nothing


@dataclass(frozen=True)
class Account:
    name: str
    role: Role
    secret_hash: str = field(repr=False)

    @property
    def is_person(self) -> bool:
        """People have passwords, and may sign a review. The others have generated keys."""
        return self.name != TOKEN and self.role is not Role.SENDER

    @property
    def is_admin(self) -> bool:
        return self.role is Role.ADMIN


class Accounts:
    def __init__(self, data_dir: Path) -> None:
        self._path = data_dir / "console" / "accounts.sqlite"
        for folder in (data_dir, self._path.parent):
            folder.mkdir(0o700, parents=True, exist_ok=True)
        self._path.touch(0o600)
        with self._open() as store:
            version = store.execute("PRAGMA user_version").fetchone()[0]
            if version > _VERSION:
                raise sqlite3.DatabaseError(f"{self._path} needs a later version of Mediastinode")
            if not version:
                store.execute(
                    "CREATE TABLE IF NOT EXISTS accounts (folded TEXT PRIMARY KEY,"
                    " name TEXT NOT NULL, role TEXT NOT NULL, secret_hash TEXT NOT NULL)"
                )
                store.execute(f"PRAGMA user_version = {_VERSION}")

    def named(self) -> list[Account]:
        return self._select("folded != ? ORDER BY folded", TOKEN)

    def find(self, name: str) -> Account | None:
        return next(iter(self._select("folded = ?", folded(name))), None)

    def by_key(self, key: str) -> Account | None:
        return next(iter(self._select("secret_hash = ?", _key_hash(key))), None)

    def by_password(self, name: str, password: str) -> Account | None:
        account = self.find(name)
        if not (account and account.is_person):
            _password_hash(password)  # as slow as for a name that exists
            return None
        _, n, r, p, salt, _ = account.secret_hash.split("$")
        given = _password_hash(password, (int(n), int(r), int(p)), salt)
        return account if hmac.compare_digest(given, account.secret_hash) else None

    def add_person(self, name: str, role: Role, password: str) -> Account:
        return self._add(Account(_checked_name(name), role, _new_password_hash(password)))

    def add_sender(self, name: str) -> str:
        """Returns the key, which is not stored."""
        key = secrets.token_urlsafe()
        self._add(Account(_checked_name(name), Role.SENDER, _key_hash(key)))
        return key

    def new_token(self) -> str:
        """Replaces the earlier one, and so ends its sessions."""
        token = secrets.token_urlsafe()
        with self._open() as store:
            row = (TOKEN, TOKEN, Role.ADMIN, _key_hash(token))
            store.execute("REPLACE INTO accounts VALUES (?, ?, ?, ?)", row)
        return token

    def set_password(self, name: str, password: str) -> Account:
        account = self._require(name)
        if not account.is_person:
            raise BadAccount(f"{account.name} has a key: remove it and add it again for a new one.")
        changed = Account(account.name, account.role, _new_password_hash(password))
        with self._open() as store:
            values = (changed.secret_hash, folded(name))
            store.execute("UPDATE accounts SET secret_hash = ? WHERE folded = ?", values)
        return changed

    def remove(self, name: str) -> Account:
        account = self._require(name)
        with self._open() as store:
            store.execute("DELETE FROM accounts WHERE folded = ?", (folded(name),))
        return account

    def _require(self, name: str) -> Account:
        if folded(name) == TOKEN or not (account := self.find(name)):
            raise BadAccount(f"There is no user {name!r}.")
        return account

    def _add(self, account: Account) -> Account:
        row = (folded(account.name), account.name, account.role, account.secret_hash)
        try:
            with self._open() as store:
                store.execute("INSERT INTO accounts VALUES (?, ?, ?, ?)", row)
        except sqlite3.IntegrityError:
            raise BadAccount(f"There is a user {account.name!r} already.") from None
        return account

    def _select(self, where: str, value: str) -> list[Account]:
        with self._open() as store:
            sql = f"SELECT name, role, secret_hash FROM accounts WHERE {where}"
            rows = store.execute(sql, (value,)).fetchall()
        return [Account(name, Role(role), secret_hash) for name, role, secret_hash in rows]

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        with closing(sqlite3.connect(self._path, timeout=30)) as store, store:
            yield store


def folded(name: str) -> str:
    """Names that look alike are one name."""
    return _tidy(name).casefold()


def _tidy(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).split())


def _checked_name(name: str) -> str:
    name = _tidy(name)
    is_plain = name.isprintable() and set(name).isdisjoint(_NAME_SEPARATORS)
    if not (is_plain and 0 < len(name.encode()) <= MAX_NAME):
        raise BadAccount(
            f"A name has 1 to {MAX_NAME} characters, and none of {' '.join(_NAME_SEPARATORS)}"
        )
    if folded(name) in {TOKEN, NODE}:
        raise BadAccount(f"The name {name!r} is the node's own.")
    return name


def _key_hash(key: str) -> str:
    """A key has 256 random bits, so a quick hash will do."""
    return f"sha256${hashlib.sha256(key.strip().encode()).hexdigest()}"


def _new_password_hash(password: str) -> str:
    if not MIN_PASSWORD <= len(password) <= MAX_PASSWORD:
        raise BadAccount(f"A password has {MIN_PASSWORD} to {MAX_PASSWORD} characters.")
    return _password_hash(password)


def _password_hash(password: str, cost: tuple[int, int, int] | None = None, salt: str = "") -> str:
    n, r, p = cost or _SCRYPT_COST
    salt = salt or secrets.token_hex(16)
    secret = unicodedata.normalize("NFKC", password).encode()
    with _HASHING:
        digest = hashlib.scrypt(secret, salt=salt.encode(), n=n, r=r, p=p, maxmem=256 * n * r)
    return f"scrypt${n}${r}${p}${salt}${digest.hex()}"
