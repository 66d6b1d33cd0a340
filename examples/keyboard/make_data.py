"""Share real chat out between three makers of keyboards, beside this script or in the folder given.

The text is the Chit-Chat Challenge data set (BYU PCC lab, MIT licence).
"""

import sys
from pathlib import Path

import pandas as pd

from fedguild.data.text import chat_lines

folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent
senders = list(chat_lines().items())

for first, name in enumerate(["public", "north", "south", "west"]):
    # Every tenth sender is public, and the members have three tenths each.
    own = [sender for place, sender in enumerate(senders) if (place % 10 + 2) // 3 == first]
    rows = [(user, line) for user, lines in own for line in lines[:200]]
    pd.DataFrame(rows, columns=["user", "text"]).to_csv(folder / f"{name}.csv", index=False)
