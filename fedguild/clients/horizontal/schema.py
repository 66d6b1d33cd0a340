"""A member's answers when the server discovers names, such as items or classes, and on scales.

Who learns what: the server learns the names that enough users hold, with their counts, and each
column's count, mean and spread. Of a rarer name it learns the count under a pseudonym, and the
length in blocks of 16 bytes. With a member's help it could test guesses against the pseudonyms.
Under differential privacy it sees noisy votes only.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from fedguild import files, wire
from fedguild.clients.context import MemberContext
from fedguild.clients.horizontal.learner import Updates
from fedguild.crypto import union
from fedguild.crypto.randomness import digest
from fedguild.errors import ProtocolError, RefusalError
from fedguild.messages.schema import BucketVote, Census, Inventory, LetterVote, MagnitudeVote
from fedguild.models.moments import exact_sums, magnitude_votes
from fedguild.wire import Array

QUESTIONS = (Census, Inventory, union.Listing, BucketVote, LetterVote, MagnitudeVote)


@dataclass(frozen=True)
class Holdings:
    """`held` marks users by `names`. A column is the user of each of its values, and the values."""

    names: Sequence[str]
    held: sparse.csr_array
    columns: list[tuple[Array, Array]]


def answer(
    holdings: Holdings, question: object, context: MemberContext[Any], *, per_user: bool
) -> Updates:
    if per_user:
        return Updates(_votes(holdings, question))
    return Updates(_counts(holdings, question, context.secret_file)[None])


def in_own_block(rows: Any, context: MemberContext[Any]) -> sparse.csr_array:
    """The rows, widened to a block for each member, so that the sum keeps the members apart."""
    place = np.eye(len(context.members))[[context.members.index(context.name)]]
    return sparse.csr_array(sparse.kron(place, sparse.csr_array(rows)))


def check_asked_once(question: object, context: MemberContext[Any]) -> None:
    """For an exact yes or no about this member, since repeats with other values are a search."""
    name = digest(context.run, wire.tag_of(type(question))).hex()[:32]
    path, asked = context.folder / "asked" / name, digest(question)
    if not path.exists():
        files.write_bytes(path, asked)
    elif path.read_bytes() != asked:
        raise RefusalError("answers this question once in a run, and not again with other values")


def _counts(holdings: Holdings, question: object, secret_file: Path) -> Array:
    users = holdings.held.sum(axis=0).astype(np.int64)
    offered = [
        index
        for index, name in enumerate(holdings.names)
        if users[index] and len(name.encode()) <= union.MAX_NAME_BYTES
    ]
    names, users = [holdings.names[index] for index in offered], users[offered]
    match question:
        case Census():
            return np.array([len(names), *(len(values) for _, values in holdings.columns)])
        case Inventory(most_names, columns):
            if not 0 <= most_names <= union.MAX_NAMES:
                raise ProtocolError(f"a table of names holds at most {union.MAX_NAMES:,}")
            if sorted(set(columns).intersection(range(len(holdings.columns)))) != list(columns):
                raise ProtocolError("the question names a column twice, or an unknown one")
            sums = [exact_sums(holdings.columns[column][1]) for column in columns]
            if not most_names:
                if not sums:
                    raise ProtocolError("the question asks for neither names nor columns")
                return np.concatenate(sums)
            size = union.table_size(most_names)
            return np.concatenate(
                [*sums, union.fill_table(names, users, secret_file.read_bytes(), size)]
            )
        case union.Listing():
            return union.spell(names, users, secret_file.read_bytes(), question)
    raise ProtocolError("a vote is for runs with differential privacy")


def _votes(holdings: Holdings, question: object) -> sparse.csr_array:
    match question:
        case BucketVote(width) | LetterVote(_, width) if not 0 < width <= union.BUCKETS:
            raise ProtocolError(f"a vote has at most {union.BUCKETS:,} buckets")
        case BucketVote(width):
            return union.bucket_votes(holdings.names, holdings.held, width)
        case LetterVote(buckets, width):
            if buckets.ndim != 1 or len(buckets) > union.MAX_VOTED_NAMES:
                raise ProtocolError(f"a vote spells at most {union.MAX_VOTED_NAMES:,} names")
            return union.letter_votes(holdings.names, holdings.held, buckets, width)
        case MagnitudeVote(centres):
            if centres.shape != (len(holdings.columns),) or not np.isfinite(centres).all():
                raise ProtocolError("a vote needs a finite centre for each column")
            columns = zip(holdings.columns, centres.astype(np.float64), strict=True)
            centred = [(users, values - centre) for (users, values), centre in columns]
            return magnitude_votes(centred, holdings.held.shape[0])
    raise RefusalError("under differential privacy it gives no exact counts")
