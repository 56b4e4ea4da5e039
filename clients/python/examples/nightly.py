"""A nightly job that closes the ledger. It waits for web.py's charges to finish, and keeps new ones out meanwhile."""

import sys

import tenure

try:
    with tenure.Client() as client, client.lock("orders", "ledger", wait=60) as hold:
        for account in ("sales", "refunds", "fees"):
            if not hold.valid:
                sys.exit("told to stop before the ledger was closed")
            print(f"closed {account} with token {hold.token}")
except tenure.Error as error:
    sys.exit(f"cannot close the ledger: {error}")
