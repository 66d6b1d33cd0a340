# pragma version 0.4.3
"""
@notice An awkward token: it returns no value, may burn a fee, and changes an allowance only from zero.
"""

symbol: public(constant(String[8])) = "<i>TK"
decimals: public(constant(uint8)) = 6
balanceOf: public(HashMap[address, uint256])
allowance: public(HashMap[address, HashMap[address, uint256]])
fee_percent: uint256


@deploy
def __init__(fee_percent: uint256):
    self.fee_percent = fee_percent
    self.balanceOf[msg.sender] = 10**30


@external
def approve(spender: address, amount: uint256):
    assert amount == 0 or self.allowance[msg.sender][spender] == 0
    self.allowance[msg.sender][spender] = amount


@external
def transfer(to: address, amount: uint256):
    self._move(msg.sender, to, amount)


@external
def transferFrom(owner: address, to: address, amount: uint256):
    self.allowance[owner][msg.sender] -= amount
    self._move(owner, to, amount)


@internal
def _move(owner: address, to: address, amount: uint256):
    self.balanceOf[owner] -= amount
    self.balanceOf[to] += amount - amount * self.fee_percent // 100
