"""A web handler that charges each order once, and never while nightly.py closes the ledger.

Start `tenure dev`, set TENURE_SOCKET to its socket, run this, and then:

    curl -X POST localhost:8080/orders/123/charge
"""

import os
import re
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import tenure

client = tenure.Client()
charged: dict[str, int] = {}  # Stands in for a database, which should also refuse a lower token than it has seen.


def charge(order: str) -> int:
    """Returns the fencing token under which the order was charged."""
    # One request is shared or exclusive as a whole, so this takes two. Their time limits rule out a deadlock.
    with (
        client.lock("orders", "ledger", shared=True, wait=1),
        client.lock("orders", f"order:{order}", wait=1) as hold,
    ):
        return charged.setdefault(order, hold.token)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        if not (route := re.fullmatch(r"/orders/(\w{1,64})/charge", self.path)):
            self.reply(HTTPStatus.NOT_FOUND, "try POST /orders/123/charge")
            return
        try:
            self.reply(HTTPStatus.OK, f"charged with token {charge(route[1])}")
        except tenure.Busy:
            self.reply(HTTPStatus.CONFLICT, "the order or the ledger is busy: try again")
        except tenure.Error as error:
            self.log_error("%s", error)
            self.reply(HTTPStatus.SERVICE_UNAVAILABLE, "locks are unavailable: try again")

    def reply(self, status: HTTPStatus, text: str) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "text/plain")
        self.end_headers()
        self.wfile.write(f"{text}\n".encode())

    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        """Logs nothing, since the path names the order."""


if __name__ == "__main__":
    host = os.environ.get("HOST", "127.0.0.1")
    with ThreadingHTTPServer((host, int(os.environ.get("PORT", "8080"))), Handler) as server:
        print(f"listening on http://{host}:{server.server_port}", flush=True)
        server.serve_forever()
