# pragma version 0.4.3
# pragma evm-version london
"""
@title Guild
@license Apache-2.0
@notice A federation's roster, the signed rounds of its runs, and the deposits that they split.
@dev Nobody owns the contract: once it is founded, every change needs a quorum of members.
     It targets London because consortium chains often run old forks.
"""

from ethereum.ercs import IERC20

from . import roster

initializes: roster
exports: roster.__interface__

MAX_SEATS: constant(uint256) = roster.MAX_SEATS
SEAT_WORDS: constant(uint256) = roster.SEAT_WORDS
# Two thirds of MAX_SEATS. Every round pays for memory up to this bound, however few sign.
MAX_QUORUM: constant(uint256) = 683
MAX_BATCH: constant(uint256) = 128
MAX_DETAILS: constant(uint256) = 9728
WHOLE: constant(uint256) = 10**9  # all shares together
NO_TOKEN: constant(address) = empty(address)  # stands for ether

DOMAIN_TYPE: constant(bytes32) = keccak256(
    "EIP712Domain(string name,string version,uint256 chainId,address verifyingContract,bytes32 salt)"
)
ROUND_TYPE: constant(bytes32) = keccak256(
    "Round(bytes32 run,uint256 index,bytes32 previous,bytes32 model,bool flagged,bytes marks,bytes details)"
)


struct Run:
    quorum: uint256
    signers: uint256[SEAT_WORDS]
    rounds: uint256
    head: bytes32  # digest of the latest round
    table: uint256  # which of the run's tables of marks is current
    size: uint256  # marks in that table
    frozen: bool  # a deposit points at that table, so the next round starts a new one


struct Deposit:
    run: bytes32
    token: address
    amount: uint256
    table: uint256
    size: uint256


event Opened:
    run: bytes32
    identifier: bytes32
    task: String[32]
    base_share: uint256
    quorum: uint256
    accounts: DynArray[address, MAX_SEATS]


event Recorded:
    run: bytes32
    index: uint256
    previous: bytes32
    model: bytes32
    flagged: bool
    marks: Bytes[4 * MAX_SEATS]
    details: Bytes[MAX_DETAILS]
    signatures: DynArray[bytes32[2], MAX_QUORUM]


event Deposited:
    number: uint256
    run: bytes32
    index: uint256
    payer: address
    token: address
    amount: uint256


event Claimed:
    number: uint256
    seat: uint256
    payee: address
    amount: uint256


SALT: public(immutable(bytes32))
BIRTH_BLOCK: public(immutable(uint256))

run_count: public(uint256)
runs: public(HashMap[bytes32, Run])
# A seat's mark is the sum of the shares up to and including its own: 32 bits, eight to a word.
marks: HashMap[bytes32, HashMap[uint256, uint256[MAX_SEATS // 8]]]

deposit_count: public(uint256)
deposits: public(HashMap[uint256, Deposit])
claimed: HashMap[uint256, HashMap[uint256, bool]]
unclaimed: public(HashMap[address, uint256])  # by token


@deploy
def __init__(salt: bytes32, founding_seats: uint256):
    roster.__init__(founding_seats)
    SALT = salt
    BIRTH_BLOCK = block.number


# Runs and rounds


@external
def open_run(
    identifier: bytes32,
    task: String[32],
    base_share: uint256,
    quorum: uint256,
    accounts: DynArray[address, MAX_SEATS],
):
    """
    @notice Open a run; a repeat does nothing.
    @dev Anyone may call: the run's key is the hash of these terms, and members sign that key.
    """
    roster._require_founded()
    assert len(accounts) // 2 < quorum and quorum <= len(accounts), "a quorum is a majority"
    assert quorum <= MAX_QUORUM, "a quorum is at most 683"
    assert base_share <= WHOLE, "the base share is at most the whole"
    run: bytes32 = keccak256(abi_encode(identifier, keccak256(task), base_share, quorum))
    signers: uint256[SEAT_WORDS] = empty(uint256[SEAT_WORDS])
    next_seat: uint256 = 0
    for account: address in accounts:
        assert roster.seat_plus_one[account] > next_seat, "accounts must be members, in seat order"
        next_seat = roster.seat_plus_one[account]
        seat: uint256 = next_seat - 1
        assert roster._is_active(seat), "a member of the run has left the guild"
        signers[seat // 256] |= roster._bit(seat)
        run = keccak256(abi_encode(run, seat, account))
    if self.runs[run].quorum != 0:
        return
    self.runs[run].quorum = quorum
    self.runs[run].signers = signers
    self.run_count += 1
    log Opened(
        run=run,
        identifier=identifier,
        task=task,
        base_share=base_share,
        quorum=quorum,
        accounts=accounts,
    )


@external
def record(
    run: bytes32,
    index: uint256,
    previous: bytes32,
    model: bytes32,
    flagged: bool,
    marks: Bytes[4 * MAX_SEATS],
    details: Bytes[MAX_DETAILS],
    signatures: DynArray[bytes32[2], MAX_QUORUM],
):
    """
    @notice Append a round that a quorum has signed; a repeat of the latest round does nothing.
    @param signatures EIP-712 signatures in the compact form of EIP-2098.
    """
    content: bytes32 = keccak256(
        abi_encode(
            ROUND_TYPE, run, index, previous, model, flagged, keccak256(marks), keccak256(details)
        )
    )
    digest: bytes32 = keccak256(concat(b"\x19\x01", self._domain(), content))
    if digest == self.runs[run].head:
        return
    quorum: uint256 = self.runs[run].quorum
    assert quorum != 0, "no such run"
    assert index == self.runs[run].rounds + 1, "not the next round"
    assert previous == self.runs[run].head, "does not follow the latest round"

    counted: uint256[SEAT_WORDS] = empty(uint256[SEAT_WORDS])
    count: uint256 = 0
    for signature: bytes32[2] in signatures:
        seat: uint256 = roster.seat_plus_one[self._signer(digest, signature)]
        if seat == 0:
            continue
        seat -= 1
        word: uint256 = seat // 256
        may_sign: uint256 = self.runs[run].signers[word] & roster.active[word] & ~counted[word]
        if may_sign & roster._bit(seat) != 0:
            counted[word] |= roster._bit(seat)
            count += 1
    assert count >= quorum, "too few members signed"

    if self.runs[run].frozen:
        self.runs[run].frozen = False
        self.runs[run].table += 1
    table: uint256 = self.runs[run].table
    last_seat: uint256 = roster.seats - 1
    reached: uint256 = 0
    for word: uint256 in range(len(marks) // 32, bound=MAX_SEATS // 8):
        packed: uint256 = extract32(marks, 32 * word, output_type=uint256)
        for seat: uint256 in range(8 * word, 8 * word + 8, bound=8):
            mark: uint256 = self._unpack(packed, seat)
            assert mark >= reached, "a share is negative"
            assert mark == WHOLE or seat < last_seat, "a share has no seat"
            reached = mark
        self.marks[run][table][word] = packed
    assert reached == WHOLE and len(marks) % 32 == 0, "the shares do not add up"

    self.runs[run].size = len(marks) // 4
    self.runs[run].rounds = index
    self.runs[run].head = digest
    log Recorded(
        run=run,
        index=index,
        previous=previous,
        model=model,
        flagged=flagged,
        marks=marks,
        details=details,
        signatures=signatures,
    )


@internal
@view
def _domain() -> bytes32:
    return keccak256(
        abi_encode(DOMAIN_TYPE, keccak256("fedguild"), keccak256("1"), chain.id, self, SALT)
    )


@internal
@pure
def _signer(digest: bytes32, signature: bytes32[2]) -> address:
    parity_and_s: uint256 = convert(signature[1], uint256)
    s: uint256 = parity_and_s & (max_value(uint256) >> 1)
    return ecrecover(digest, 27 + (parity_and_s >> 255), convert(signature[0], uint256), s)


@internal
@pure
def _unpack(packed: uint256, seat: uint256) -> uint256:
    return (packed >> unsafe_sub(224, unsafe_mul(32, seat % 8))) & (2**32 - 1)


# Money


@external
@payable
@nonreentrant
def deposit(run: bytes32, token: address, amount: uint256):
    """@notice Pay for a run's model, in ether (the zero address) or an approved ERC-20 token."""
    if token == NO_TOKEN:
        assert msg.value == amount, "the ether sent is not the amount"
        self._share(run, token, amount)
        return
    assert msg.value == 0, "a token deposit takes no ether"
    before: uint256 = self._held(token)
    assert extcall IERC20(token).transferFrom(
        msg.sender, self, amount, default_return_value=True
    ), "the token refused the transfer"
    self._share(run, token, self._held(token) - before)


@external
@nonreentrant
def vote_to_allot(run: bytes32, token: address):
    """@notice Vote to turn funds that arrived without a deposit into a deposit for a run."""
    stray: uint256 = self._held(token) - self.unclaimed[token]
    assert stray != 0, "nothing has arrived without a deposit"
    if roster._carried(keccak256(abi_encode(run, token, method_id=method_id("allot")))):
        self._share(run, token, stray)


@external
@nonreentrant
def claim(token: address, numbers: DynArray[uint256, MAX_BATCH], payee: address):
    """@notice Withdraw the caller's part of some deposits. Those who have left may claim too."""
    assert payee != empty(address) and payee != self, "that payee would lose the money"
    seat: uint256 = roster._own_seat()
    total: uint256 = 0
    for number: uint256 in numbers:
        assert self.deposits[number].token == token, "a deposit is in another token"
        amount: uint256 = self._claimable(number, seat)
        if amount != 0:
            self.claimed[number][seat] = True
            total += amount
            log Claimed(number=number, seat=seat, payee=payee, amount=amount)
    if total == 0:
        return
    self.unclaimed[token] -= total
    if token == NO_TOKEN:
        assert raw_call(payee, b"", value=total, revert_on_failure=False), "the payee refused"
    else:
        assert extcall IERC20(token).transfer(
            payee, total, default_return_value=True
        ), "the token refused the transfer"


@external
@view
def claimable(number: uint256, seat: uint256) -> uint256:
    return self._claimable(number, seat)


@internal
def _share(run: bytes32, token: address, amount: uint256):
    index: uint256 = self.runs[run].rounds
    assert index != 0, "the run has no recorded round"
    # The upper bound keeps amount * mark within a word.
    assert 0 < amount and amount < 2**224, "nothing arrived, or too much to split"
    number: uint256 = self.deposit_count
    self.deposit_count = number + 1
    self.deposits[number] = Deposit(
        run=run, token=token, amount=amount, table=self.runs[run].table, size=self.runs[run].size
    )
    self.runs[run].frozen = True
    self.unclaimed[token] += amount
    log Deposited(number=number, run=run, index=index, payer=msg.sender, token=token, amount=amount)


@internal
@view
def _claimable(number: uint256, seat: uint256) -> uint256:
    """@dev Differences of rounded running totals add up to the amount, so no dust is left."""
    paid: Deposit = self.deposits[number]
    if seat >= paid.size or self.claimed[number][seat]:
        return 0
    below: uint256 = 0 if seat == 0 else self._mark(paid, seat - 1)
    return paid.amount * self._mark(paid, seat) // WHOLE - paid.amount * below // WHOLE


@internal
@view
def _mark(paid: Deposit, seat: uint256) -> uint256:
    return self._unpack(self.marks[paid.run][paid.table][seat // 8], seat)


@internal
@view
def _held(token: address) -> uint256:
    return self.balance if token == NO_TOKEN else staticcall IERC20(token).balanceOf(self)
