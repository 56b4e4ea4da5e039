"""The protocol and its rules of validity, with no I/O. docs/socket.md specifies both.

An operation that may have to wait is a generator. It yields a ticket and a deadline, and is to be resumed once the
ticket has changed or the deadline has passed. Resuming it early is harmless. Times are in milliseconds.
"""

import json
import math
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from ._errors import Error, Lost, Unavailable, from_kind

_parse = json.JSONDecoder().raw_decode


class Ticket:
    """The state of one request, and then of its hold."""

    id = -1
    answered = False
    error: Error | None = None
    leader: str | None = None
    granted = False
    token = 0
    slot = 0
    until = 0
    margin = 0
    must_stop = False
    why_lost: str | None = None

    def __init__(self) -> None:
        self.waiters: dict[Steps, Callable[[], None]] = {}

    def wake(self) -> None:
        if self.waiters:
            for wake in tuple(self.waiters.values()):
                wake()


Steps: TypeAlias = Iterator[tuple[Ticket, float]]


class Protocol:
    """The state of one connection. The caller serializes all calls, and all steps of the generators."""

    def __init__(self, send: Callable[[bytes], None], clock: Callable[[], float]) -> None:
        self._send = send
        self._clock = clock
        self._last_id = 0
        self._ping: Ticket | None = None
        self._pinged_at = 0.0
        self.tickets: dict[int, Ticket] = {}
        self.why_ended: str | None = None

    def request(self, ticket: Ticket, fields: bytes) -> None:
        self._last_id = ticket.id = self._last_id + 1
        self.tickets[ticket.id] = ticket
        self._send(b'{%b,"id":%d,"now":%d}\n' % (fields, ticket.id, self._clock()))

    def release(self, ticket: Ticket) -> None:
        """Ends a request or a hold. It may be repeated."""
        if self.tickets.get(ticket.id) is ticket:
            ticket.must_stop = True
            if ticket.granted or not ticket.answered:
                self._send(b'{"op":"release","id":%d}\n' % ticket.id)
            self.tickets.pop(ticket.id, None)
            ticket.wake()

    def receive(self, line: bytes) -> None:
        """Takes one event. Taking it again changes nothing, so an interrupted caller can start over."""
        try:
            self._apply(_parse(line.decode())[0])
        except (ValueError, KeyError, TypeError):
            self.end("the socket sent something that is no event of Tenure's sidecar")

    def _apply(self, event: Any) -> None:
        name = event["event"]
        if name == "renewed":
            for hold in map(self.tickets.get, event["ids"]):
                if hold is not None:
                    if event["until"] < hold.until:
                        hold.wake()  # Its watchers have set their timers by the later time.
                    hold.until = event["until"]
            return
        if name == "error" and event.get("id") is None:
            self.end(f"the sidecar closed the connection: {event['message']}")
            return

        ticket = self._ping if name == "pong" else self.tickets.get(event.get("id"))
        if ticket is None:
            return
        if name == "granted":
            ticket.token, ticket.slot = event["token"], event["slot"]
            ticket.until, ticket.margin = event["until"], event["margin"]
            ticket.granted = ticket.answered = True
        elif name == "error":
            ticket.error = from_kind(event["kind"], event["message"])
            ticket.answered = True
        elif name == "leader":
            ticket.leader = event["name"]
            ticket.answered = True
        elif name == "pong":
            ticket.answered = event["id"] == ticket.id
        elif name == "stop":
            ticket.must_stop = True
        elif name == "lost":
            ticket.must_stop = True
            ticket.why_lost = event["message"]
        ticket.wake()

    def end(self, why: str) -> None:
        """No more events will come. Holds last until their `until`."""
        self.why_ended = self.why_ended or why
        for ticket in tuple(self.tickets.values()):
            ticket.must_stop = True
            ticket.wake()
        if self._ping is not None:
            self._ping.wake()

    def void(self, why: str) -> None:
        """Loses every hold and wakes nobody, since after a fork the waiters are in another process."""
        self.why_ended = why
        self._ping = None
        for ticket in self.tickets.values():
            ticket.must_stop = True
            ticket.why_lost = why
        self.tickets.clear()

    def withdraw_requests(self, why: str) -> None:
        """Fails the requests that still wait, and leaves the holds alone."""
        for ticket in tuple(self.tickets.values()):
            if not ticket.answered:
                self.release(ticket)
                ticket.error = Unavailable(why)
                ticket.answered = True

    def answer(self, ticket: Ticket, patience: float) -> Steps:
        """Waits for the answer to a request. If this raises, the caller must release the ticket."""
        deadline = self._clock() + patience
        while not ticket.answered:
            if self.why_ended:
                raise Unavailable(self.why_ended)
            if patience != math.inf and self._clock() >= deadline:
                raise Unavailable("the sidecar did not answer in time: it may be frozen or starved of CPU")
            yield ticket, deadline
        if ticket.error:
            raise ticket.error
        if ticket.granted:
            if self._overdue(ticket):
                yield from self._confirm(ticket)
                if self._overdue(ticket):
                    raise Unavailable("the grant was about to run out when it arrived, and was not renewed")
            if why := ticket.why_lost or self.why_ended:
                raise Unavailable(why)

    def watch(self, hold: Ticket, patience: float) -> Steps:
        """Brings `must_stop` up to date, and waits for at most `patience` for it to be set."""
        deadline = self._clock() + patience
        while not hold.must_stop:
            if self._overdue(hold):
                yield from self._confirm(hold)
                if self._overdue(hold):
                    hold.must_stop = True
                    hold.wake()
            elif self._clock() >= deadline:
                return
            else:
                yield hold, min(deadline, hold.until - hold.margin)

    def intact(self, hold: Ticket) -> bool:
        """Whether the hold is known to have lasted until now. If not, `judge` decides."""
        return hold.why_lost is None and self._clock() < hold.until

    def judge(self, hold: Ticket) -> Steps:
        """Raises `Lost` unless the hold has lasted until now."""
        if hold.why_lost is None:
            yield from self._confirm(hold)
        if not self.intact(hold):
            why = hold.why_lost or self.why_ended or "the sidecar did not renew it in time"
            raise Lost(f"the hold was lost before its block ended: {why}")

    def _overdue(self, hold: Ticket) -> bool:
        return self._clock() >= hold.until - hold.margin

    def _confirm(self, hold: Ticket) -> Steps:
        """Gives the sidecar half of the margin to renew an overdue hold."""
        began = self._clock()
        while self._overdue(hold) and not self.why_ended:
            # Holds share the ping that is under way, so a frozen sidecar costs one wait, and not one for each hold.
            ping = self._ping if self._ping and not self._ping.answered else self._send_ping()
            sent = self._pinged_at
            deadline = min(began, sent) + hold.margin / 2
            while not ping.answered and not self.why_ended and self._clock() < deadline:
                yield ping, deadline
            # The answer to an earlier ping settles nothing, since it may date from before a pause.
            if not ping.answered or sent >= began:
                return

    def _send_ping(self) -> Ticket:
        ping = Ticket()
        self._last_id = ping.id = self._last_id + 1
        self._pinged_at = self._clock()
        self._send(b'{"op":"ping","id":%d,"now":%d}\n' % (ping.id, self._pinged_at))
        self._ping = ping
        return ping
