"""Checks a member's part against the hashes in the last round of the ledger that it signed."""

import logging
from collections.abc import Collection
from pathlib import Path

from fedguild.errors import InputError
from fedguild.ledger.member import RECEIPTS, holds, read_receipts

log = logging.getLogger(__name__)


def check_recorded(folder: Path, member: str, unused: Collection[str] = ()) -> None:
    shelves = sorted((folder / RECEIPTS).glob("*/"))
    receipts = [each for shelf in shelves for each in read_receipts(shelf) if each.files]
    if not receipts:
        log.warning("%s's part is not checked: %s holds no ledger receipt for it", member, folder)
        return
    last = max(receipt.index for receipt in receipts)
    # After a crash, the last round may have been signed again for other files.
    changed = [
        [
            name
            for name, digest in sorted(receipt.files.items())
            if name not in unused and not holds(folder, name, digest)
        ]
        for receipt in receipts
        if receipt.index == last
    ]
    if all(changed):
        path = folder / min(changed, key=len)[0]
        fault = "differs from" if path.exists() else "is missing, and is"
        raise InputError(
            f"{path} {fault} the file that {member} signed for in the ledger: restore it"
        )
