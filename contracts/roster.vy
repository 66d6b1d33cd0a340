# pragma version 0.4.3
"""
@title A guild's roster
@license Apache-2.0
@notice Who holds which seat, and the votes by which a majority decides.
"""

MAX_SEATS: constant(uint256) = 1024
SEAT_WORDS: constant(uint256) = 4  # a set of seats is a bitmap of MAX_SEATS bits
MAX_FOUNDERS: constant(uint256) = 128  # in one transaction


event Enrolled:
    seat: uint256
    account: address
    name: String[64]


event Rotated:
    seat: uint256
    account: address


event Retired:
    seat: uint256


event Voted:
    motion: bytes32
    seat: uint256
    votes: uint256
    needed: uint256


FOUNDER: immutable(address)
FOUNDING_SEATS: immutable(uint256)

seats: public(uint256)  # ever given out; a seat's number is never reused
active_seats: public(uint256)
active: uint256[SEAT_WORDS]
seat_plus_one: public(HashMap[address, uint256])  # zero for a stranger

departures: uint256
times_carried: HashMap[bytes32, uint256]
votes: HashMap[bytes32, uint256]
voted: HashMap[bytes32, HashMap[uint256, bool]]


@deploy
def __init__(founding_seats: uint256):
    assert 0 < founding_seats and founding_seats <= MAX_SEATS, "a guild has 1 to 1024 seats"
    FOUNDER = msg.sender
    FOUNDING_SEATS = founding_seats


@external
def found(accounts: DynArray[address, MAX_FOUNDERS], names: DynArray[String[64], MAX_FOUNDERS]):
    """@notice Seat the founding members, in batches. The deployer has no other power."""
    assert msg.sender == FOUNDER, "only the deployer seats the founders"
    assert self.seats + len(accounts) <= FOUNDING_SEATS, "the founders are seated"
    for position: uint256 in range(len(accounts), bound=MAX_FOUNDERS):
        self._enrol(accounts[position], names[position])


@external
def vote_to_enrol(account: address, name: String[64]):
    assert self.seat_plus_one[account] == 0, "that account already has a seat"
    if self._carried(keccak256(abi_encode(account, name, method_id=method_id("enrol")))):
        self._enrol(account, name)


@external
def vote_to_remove(seat: uint256):
    assert self._is_active(seat), "that member is not in the guild"
    if self._carried(keccak256(abi_encode(seat, method_id=method_id("remove")))):
        self._retire(seat)


@external
def leave():
    self._retire(self._active_seat())


@external
def rotate(account: address):
    """@notice Move the caller's seat, with all that it has earned, to a new account."""
    seat: uint256 = self._own_seat()
    self._seat(account, seat)
    self.seat_plus_one[msg.sender] = 0
    log Rotated(seat=seat, account=account)


@internal
def _enrol(account: address, name: String[64]):
    seat: uint256 = self.seats
    assert seat < MAX_SEATS, "all 1024 seats have been given out"
    self._seat(account, seat)
    self.seats = seat + 1
    self.active_seats += 1
    self.active[seat // 256] |= self._bit(seat)
    log Enrolled(seat=seat, account=account, name=name)


@internal
def _seat(account: address, seat: uint256):
    # ecrecover gives the zero address for a malformed signature, so it must never hold a seat.
    assert account != empty(address), "the zero address cannot hold a seat"
    assert self.seat_plus_one[account] == 0, "that account already has a seat"
    self.seat_plus_one[account] = seat + 1


@internal
def _retire(seat: uint256):
    self.active[seat // 256] ^= self._bit(seat)
    self.active_seats -= 1
    self.departures += 1
    log Retired(seat=seat)


@internal
def _carried(subject: bytes32) -> bool:
    """
    @dev Count the caller's vote. Votes are spent once they carry, and a departure voids all open
         votes, as one may be the leaver's.
    """
    self._require_founded()
    seat: uint256 = self._active_seat()
    motion: bytes32 = keccak256(abi_encode(subject, self.times_carried[subject], self.departures))
    if not self.voted[motion][seat]:
        self.voted[motion][seat] = True
        self.votes[motion] += 1
    needed: uint256 = self.active_seats // 2 + 1
    log Voted(motion=motion, seat=seat, votes=self.votes[motion], needed=needed)
    if self.votes[motion] < needed:
        return False
    self.times_carried[subject] += 1
    return True


@internal
@view
def _require_founded():
    assert self.seats >= FOUNDING_SEATS, "the founders are not all seated"


@internal
@view
def _own_seat() -> uint256:
    assert self.seat_plus_one[msg.sender] != 0, "this account has no seat"
    return self.seat_plus_one[msg.sender] - 1


@internal
@view
def _active_seat() -> uint256:
    seat: uint256 = self._own_seat()
    assert self._is_active(seat), "this member has left the guild"
    return seat


@internal
@view
def _is_active(seat: uint256) -> bool:
    return seat < MAX_SEATS and self.active[seat // 256] & self._bit(seat) != 0


@internal
@pure
def _bit(seat: uint256) -> uint256:
    return 1 << (seat % 256)
