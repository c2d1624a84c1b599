"""Opening a connection of the link. Both ends prove that they know the launch's secret, and neither sends it."""

import dataclasses
import hmac
import json
import os
import socket
from dataclasses import dataclass
from typing import NamedTuple

from hvbench.monitors.link.channel import Channel, LinkError, field

LOOPBACK = "127.0.0.1"
ANSWER_S = 10.0
"""How long either end waits for an answer that needs no work."""
_MAX_GREETING_BYTES = 512
_LEAST_CONNECT_S = 2.0


@dataclass(frozen=True)
class Invitation:
    """All that a process needs to join a launch's link, however it learns it."""

    addresses: list[str]
    """The collector's, in the order in which to try them."""
    port: int
    secret: str = dataclasses.field(repr=False)


class Caller(NamedTuple):
    purpose: str
    """Such as `clock` or `records`. A connection serves no other."""
    number: int
    """Which host or rank calls."""


def random_text() -> str:
    """A secret or a challenge."""
    return os.urandom(32).hex()


def call(invitation: Invitation, caller: Caller) -> Channel:
    """Connects to the collector, at the first of its addresses where it answers."""
    connect_s = max(_LEAST_CONNECT_S, ANSWER_S / len(invitation.addresses))
    errors = []
    for address in invitation.addresses:
        try:
            return _call_at((address, invitation.port), connect_s, invitation.secret, caller)
        except OSError as error:
            errors.append(error)
    raise errors[0]


def _call_at(place: tuple[str, int], connect_s: float, secret: str, caller: Caller) -> Channel:
    channel = Channel(socket.create_connection(place, connect_s))
    try:
        channel.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        their_challenge = field(channel.receive(ANSWER_S, _MAX_GREETING_BYTES), "challenge", str)
        our_challenge = random_text()
        challenges = [their_challenge, our_challenge]
        proof = _proof(secret, "caller", challenges, caller)
        channel.send({**caller._asdict(), "challenge": our_challenge, "proof": proof}, ANSWER_S)
        answer = channel.receive(ANSWER_S, _MAX_GREETING_BYTES)
        _require_proof(field(answer, "proof", str), _proof(secret, "collector", challenges, caller))
    except OSError:
        channel.connection.close()
        raise
    return channel


def admit(channel: Channel, secret: str) -> Caller:
    """The collector's side of `call`. Raises `LinkError` unless the caller knows the secret."""
    channel.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    our_challenge = random_text()
    channel.send({"challenge": our_challenge}, ANSWER_S)
    greeting = channel.receive(ANSWER_S, _MAX_GREETING_BYTES)
    caller = Caller(field(greeting, "purpose", str), field(greeting, "number", int))
    challenges = [our_challenge, field(greeting, "challenge", str)]
    _require_proof(field(greeting, "proof", str), _proof(secret, "caller", challenges, caller))
    channel.send({"proof": _proof(secret, "collector", challenges, caller)}, ANSWER_S)
    return caller


def _proof(secret: str, speaker: str, challenges: list[str], caller: Caller) -> str:
    """Holds for one connection and one direction, so that it can be neither replayed nor reflected."""
    statement = json.dumps([speaker, challenges, caller])
    return hmac.new(secret.encode(), statement.encode(), "sha256").hexdigest()


def _require_proof(given: str, expected: str) -> None:
    if not (given.isascii() and hmac.compare_digest(given, expected)):
        raise LinkError("the other end does not know this launch's secret")
