# pragma version 0.4.3
"""
@notice A contract as payee. When paid, it keeps count (0), refuses (1), or calls back in (2).
"""

mood: uint256
payments: public(uint256)
reentered: public(bool)
last_call: Bytes[256]


@deploy
def __init__(mood: uint256):
    self.mood = mood


@external
def forward(to: address, data: Bytes[256]):
    self.last_call = data
    raw_call(to, data)


@external
@payable
def __default__():
    assert self.mood != 1
    self.payments += 1
    if self.mood == 2 and self.payments == 1:
        self.reentered = raw_call(msg.sender, self.last_call, revert_on_failure=False)
