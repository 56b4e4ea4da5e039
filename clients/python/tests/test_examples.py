import os
import subprocess
import sys
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

from support import PATIENCE, SidecarTest

EXAMPLES = Path(__file__).parent.parent / "examples"


class Examples(SidecarTest):
    def start(self, example: str) -> subprocess.Popen[str]:
        process = subprocess.Popen(
            [sys.executable, EXAMPLES / example],
            env={**os.environ, "TENURE_SOCKET": self.path, "HOST": "127.0.0.1", "PORT": "0"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.enterContext(process)
        self.addCleanup(process.kill)
        return process

    def test_the_handler_charges_once_and_not_while_the_ledger_is_taken(self) -> None:
        web = self.start("web.py")
        assert web.stdout
        address = web.stdout.readline().strip().removeprefix("listening on http://")

        def post(path: str) -> tuple[int, bytes]:
            with closing(HTTPConnection(address, timeout=PATIENCE)) as connection:
                connection.request("POST", path)
                response = connection.getresponse()
                return response.status, response.read()

        first = post("/orders/1/charge")
        self.assertEqual(first[0], 200)
        with self.rival.lock("orders", "ledger", shared=True):
            self.assertEqual(post("/orders/1/charge"), first)
        with self.rival.lock("orders", "ledger"):
            self.assertEqual(post("/orders/2/charge")[0], 409)
        self.assertEqual(post("/")[0], 404)
        self.sidecar.kill()
        self.assertEqual(post("/orders/2/charge")[0], 503)

    def test_the_nightly_job_waits_for_readers(self) -> None:
        with self.client.lock("orders", "ledger", shared=True):
            job = self.start("nightly.py")
            self.await_writer("ledger")
        self.assertIn("closed fees", job.communicate(timeout=PATIENCE)[0])
        self.assertEqual(job.returncode, 0)
