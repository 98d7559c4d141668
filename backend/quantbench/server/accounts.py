"""Users, their passwords, and the sessions and tokens that stand for them."""

import hashlib
import re
import secrets
import unicodedata
from datetime import timedelta
from functools import cache

from argon2 import PasswordHasher
from argon2.exceptions import VerificationError
from sqlalchemy import delete, or_, select, update
from sqlalchemy.orm import Session

from quantbench.errors import BadInput, Conflict, Forbidden, NotFound, Throttled, Unauthorized
from quantbench.protocol.resources import ANYONE_HERE, Caller, NewToken, Page, Role, Token, User
from quantbench.server.db import queries
from quantbench.server.db.engine import Database, clock, lock_name
from quantbench.server.db.tables import (
    LARGEST_ID,
    DatasetRow,
    ModelRow,
    RunRow,
    ScheduleRow,
    SignInRow,
    TokenRow,
    UserRow,
)

SESSION_LENGTH = timedelta(days=14)
PASSWORD_LENGTHS = range(10, 1025)
THROTTLE_WINDOW = timedelta(minutes=15)
# Failed attempts within that window. A name alone bears many, or anyone could lock its owner out.
_MOST_AT_ONE_NAME_FROM_ONE_ADDRESS, _MOST_FROM_ONE_ADDRESS, _MOST_AT_ONE_NAME = 5, 30, 100
_NAME = re.compile(r"\w[\w.@+-]{0,63}")

_hasher = PasswordHasher()  # Argon2id, with the parameters of RFC 9106


class Accounts:
    def __init__(self, database: Database) -> None:
        self._database = database

    # Users

    def add_user(self, name: str, password: str, role: Role) -> User:
        if not _NAME.fullmatch(name := _plain(name)):
            raise BadInput(
                f"{name!r:.80} cannot be a user's name.",
                "Use up to 64 letters, digits and . @ + - _, and start with a letter or a digit.",
            )
        row = UserRow(name=name, role=role, password_hash=_hashed(password))
        with self._database.writing() as session:
            lock_name(session.connection(), "users")
            if _user_or_none(session, name):
                raise Conflict(f"There is a user '{name}' already.", "Choose another name.")
            _disown(session, name)
            row.created_at = clock(session)
            session.add(row)
            session.flush()
            return _as_user(row)

    def change_user(self, name: str, password: str | None = None, role: Role | None = None) -> User:
        """A new password ends the user's sessions, and lifts a lock that wrong ones have set."""
        password_hash = None if password is None else _hashed(password)
        with self._database.writing() as session:
            lock_name(session.connection(), "users")
            row = _user(session, name)
            if role == "member":
                _keep_an_admin_besides(session, row)
            if password_hash:
                own = TokenRow.user_id == row.id, TokenRow.session_until.is_not(None)
                session.execute(delete(TokenRow).where(*own))
                session.execute(delete(SignInRow).filter_by(name=row.name))
            row.password_hash, row.role = password_hash or row.password_hash, role or row.role
            return _as_user(row)

    def remove_user(self, name: str, caller: Caller = ANYONE_HERE) -> None:
        """What they uploaded and ran stays, under their name. Their schedules pass to an admin."""
        with self._database.writing() as session:
            lock_name(session.connection(), "users")
            row = _user(session, name)
            _keep_an_admin_besides(session, row)
            _pass_on_schedules(session, row.name, caller)
            session.delete(row)

    def users(self, cursor: int | None, limit: int) -> Page[User]:
        with self._database.reading() as session:
            return queries.page(session, UserRow, select(UserRow), _as_user, cursor, limit)

    def has_an_admin(self) -> bool:
        with self._database.reading() as session:
            return session.scalar(select(UserRow.id).filter_by(role="admin").limit(1)) is not None

    # Signing in

    def sign_in(self, name: str, password: str, address: str) -> str:
        """Give the secret of a new session."""
        self.check_password(name, password, address, "The name or the password is wrong.")
        return self._new_secret(name, "browser", SESSION_LENGTH).secret

    def check_password(self, name: str, password: str, address: str, refusal: str) -> None:
        name = _plain(name) if _NAME.fullmatch(_plain(name)) else ""
        # Counted before it is checked, so that many at once cannot slip past the limit.
        with self._database.writing() as session:
            _count_attempt(session, name, address)
            row = _user_or_none(session, name)
            known = row.password_hash if row else None
        try:
            _hasher.verify(known or _hash_of_nobody(), _normalised(password))  # as slow either way
        except VerificationError:
            raise Unauthorized(refusal, "Try again.") from None
        with self._database.writing() as session:
            session.execute(delete(SignInRow).filter_by(name=name, address=address))

    def sign_out(self, secret: str) -> None:
        with self._database.writing() as session:
            session.execute(delete(TokenRow).filter_by(secret_hash=_digest(secret)))

    def caller_for(self, secret: str) -> Caller | None:
        with self._database.reading() as session:
            until = TokenRow.session_until
            row = session.scalar(
                select(UserRow)
                .join(TokenRow)
                .where(TokenRow.secret_hash == _digest(secret))
                .where(or_(until.is_(None), until > clock(session)))
            )
            return Caller(name=row.name, role=row.role) if row else None

    # Tokens

    def add_token(self, caller: Caller, label: str) -> NewToken:
        return self._new_secret(own_name(caller), label, None)

    def tokens(self, caller: Caller, cursor: int | None, limit: int) -> Page[Token]:
        own = select(TokenRow).join(UserRow).where(UserRow.name == caller.name)
        query = own.where(TokenRow.session_until.is_(None))
        with self._database.reading() as session:
            return queries.page(session, TokenRow, query, _as_token, cursor, limit)

    def revoke_token(self, caller: Caller, token_id: int) -> None:
        with self._database.writing() as session:
            row = session.get(TokenRow, token_id) if 0 < token_id <= LARGEST_ID else None
            if row is None or not caller.may_change(session.get_one(UserRow, row.user_id).name):
                raise NotFound(f"You have no token {token_id}.", "Look at the list of your tokens.")
            session.delete(row)

    def _new_secret(self, name: str, label: str, length: timedelta | None) -> NewToken:
        secret = f"qb_{secrets.token_urlsafe(32)}"
        with self._database.writing() as session:
            lock_name(session.connection(), "users")
            now = clock(session)
            session.execute(delete(TokenRow).where(TokenRow.session_until < now))
            row = TokenRow(
                user_id=_user(session, name).id,
                name=label,
                secret_hash=_digest(secret),
                created_at=now,
                session_until=now + length if length else None,
            )
            session.add(row)
            session.flush()
            return NewToken(**dict(_as_token(row)), secret=secret)


def own_name(caller: Caller) -> str:
    if caller.name is None:
        raise Forbidden("You are not signed in to an account.", "Here you need none.")
    return caller.name


def _count_attempt(session: Session, name: str, address: str) -> None:
    lock_name(session.connection(), "sign-ins")
    now = clock(session)
    session.execute(delete(SignInRow).where(SignInRow.at < now - THROTTLE_WINDOW))
    either = or_(SignInRow.name == name, SignInRow.address == address)
    earlier = session.scalars(select(SignInRow).where(either)).all()
    if (
        sum((x.name, x.address) == (name, address) for x in earlier)
        >= _MOST_AT_ONE_NAME_FROM_ONE_ADDRESS
        or sum(x.address == address for x in earlier) >= _MOST_FROM_ONE_ADDRESS
        or sum(x.name == name for x in earlier) >= _MOST_AT_ONE_NAME
    ):
        minutes = THROTTLE_WINDOW // timedelta(minutes=1)
        raise Throttled("There were too many wrong passwords.", f"Wait for {minutes} minutes.")
    session.add(SignInRow(name=name, address=address, at=now))


def _pass_on_schedules(session: Session, name: str, caller: Caller = ANYONE_HERE) -> None:
    """To the admin who asks, or else the oldest. With none, the server's own token rules them."""
    admins = select(UserRow.name).where(UserRow.role == "admin", UserRow.name != name)
    others = session.scalars(admins.order_by(UserRow.id)).all()
    heir = caller.name if caller.name in others else next(iter(others), None)
    session.execute(update(ScheduleRow).filter_by(owner=name).values(owner=heir))


def _disown(session: Session, name: str) -> None:
    """A new user must not own what an earlier one of that name left. No name has a bracket."""
    _pass_on_schedules(session, name)
    for table in (RunRow, ModelRow, DatasetRow):
        session.execute(update(table).filter_by(owner=name).values(owner=f"{name} (removed)"))


def _keep_an_admin_besides(session: Session, leaving: UserRow) -> None:
    others = select(UserRow.id).where(UserRow.role == "admin", UserRow.id != leaving.id)
    if leaving.role == "admin" and session.scalar(others.limit(1)) is None:
        raise Conflict(f"'{leaving.name}' is the only admin.", "Make another one first.")


def _user(session: Session, name: str) -> UserRow:
    if row := _user_or_none(session, _plain(name)):
        return row
    raise NotFound(f"There is no user {name!r:.80}.", "'quantbench user list' lists them.")


def _user_or_none(session: Session, name: str) -> UserRow | None:
    return session.scalar(select(UserRow).filter_by(name=name)) if _NAME.fullmatch(name) else None


def _plain(name: str) -> str:
    return unicodedata.normalize("NFKC", name).strip().lower()


def _normalised(password: str) -> str:
    return unicodedata.normalize("NFKC", password)  # keyboards differ in how they write accents


def _hashed(password: str) -> str:
    if len(password) not in PASSWORD_LENGTHS:
        raise BadInput(
            f"The password has {len(password)} characters.",
            f"Use from {PASSWORD_LENGTHS[0]} to {PASSWORD_LENGTHS[-1]}.",
        )
    return _hasher.hash(_normalised(password))


@cache
def _hash_of_nobody() -> str:
    return _hasher.hash(secrets.token_hex())


def _digest(secret: str) -> str:
    """A quick hash will do: unlike a password, 256 random bits cannot be guessed."""
    return hashlib.sha256(secret.encode()).hexdigest()


def _as_user(row: UserRow) -> User:
    return User.model_validate(row, from_attributes=True)


def _as_token(row: TokenRow) -> Token:
    return Token.model_validate(row, from_attributes=True)
