"""The label holder's side of the computations on the shared table. See `regression_shares`.

It learns the table's Gram matrix, the gradients that it asks for, and the held-out rows' results in
an order that it does not know. Every value that it decrypts on the way is uniformly random.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import numpy as np

from fedguild.clients.regression_shares import Team, column_norm, in_blocks, integers, place, unit
from fedguild.crypto.lattice import MODULUS, SLOTS, PublicKey, SecretKey, signed
from fedguild.crypto.product import encrypt, join, modular_matmul
from fedguild.crypto.product_tiles import Shape, Use
from fedguild.errors import ProtocolError
from fedguild.messages.regression import Decrypted, ProductKey, Products, ToDecrypt, checked
from fedguild.models.regression_descent import Descent
from fedguild.models.regression_waves import wave_scale, waves
from fedguild.runtime.link import COORDINATOR, Link
from fedguild.wire import Array

# Tells the partners about these weights; gives the period and this member's share of the phases.
Announce = Callable[[Array], Awaitable[tuple[float, Array]]]


@dataclass(frozen=True)
class Problem:
    """A fit on the shared table, whose integers over `column_norm` are the columns."""

    left: Array
    right_width: int
    gram: Array
    penalty: Array
    moments: Array  # columns.T @ targets


class Holder(Team):
    def __init__(self, link: Link, key: SecretKey | PublicKey) -> None:
        super().__init__(link, link.name)
        self._key = key

    @classmethod
    async def start(cls, link: Link, *, coordinator: bool) -> "Holder":
        if coordinator:
            return cls(link, PublicKey((await link.receive(COORDINATOR, ProductKey)).public))
        key = SecretKey()
        public = ProductKey(key.public())
        for partner in link.others:
            link.send(partner, public)
        return cls(link, key)

    def finish(self) -> None:
        if isinstance(self._key, PublicKey):
            self.link.send(COORDINATOR, ToDecrypt(None))

    def send_encrypted(self, partner: str, array: Array, *uses: Use) -> None:
        self.link.send(partner, encrypt(self._key, array, *uses))

    async def open(self, partner: str, *shapes: Shape) -> tuple[list[Array], Array | None]:
        """This member's share of each of the partner's products, and the share that it gave."""
        reply = await self.link.receive(partner, Products)
        if len(reply.masked) != len(shapes):
            raise ProtocolError(f"expected {len(shapes)} products from {partner}")
        slots = await self._decrypt([data for each in reply.masked for data in each.ciphertexts])
        parts = np.split(slots, np.cumsum([len(each.ciphertexts) for each in reply.masked])[:-1])
        triples = zip(reply.masked, parts, shapes, strict=True)
        with self.link.blaming(partner):
            return [masked.share(part, shape) for masked, part, shape in triples], reply.share

    async def gram(self, left: Array, right_width: int, width: int) -> Array:
        """`table.T @ table`."""
        self.send_encrypted(self.mixer, left[:, :, None], ((len(left), 1, right_width), (0,)))
        (cross,), theirs = await self.open(self.mixer, (left.shape[1], right_width))
        cross = place(cross, width, last_rows=False, last_columns=True)
        own = place(modular_matmul(left.T, left), width, last_rows=False, last_columns=False)
        return join(own, cross, cross.T, checked(theirs, width, width)).astype(np.float64)

    async def pose(self, targets: Array, columns: Array, right_width: int, width: int) -> Problem:
        """The normal equations, as yet without penalty. `width` counts the constant, added here."""
        rows, outputs = targets.shape
        one, scale = unit(rows), column_norm(rows)
        left = np.hstack([np.full((rows, 1), one), columns])
        with_targets = np.hstack([integers(targets * one), left])
        gram = (await self.gram(with_targets, right_width, outputs + width))[outputs:] / scale
        moments, gram = gram[:, :outputs] / one, gram[:, outputs:] / scale
        return Problem(left, right_width, gram, np.zeros_like(gram), moments)

    async def shuffled(self, left: Array) -> Array:
        """The rows of `left` plus the mixer's, in a secret order."""
        blocks = in_blocks(np.column_stack([left, np.ones(len(left), np.int64)]))
        count, size, _ = blocks.shape
        self.send_encrypted(self.mixer, blocks[:, :, None, :], ((count, size, size, 1), (1,)))
        (own,), theirs = await self.open(self.mixer, blocks.shape)
        rows = join(own, checked(theirs, *blocks.shape)).reshape(count * size, -1)
        return rows[rows[:, -1] == 1, :-1]

    async def descend(
        self, problem: Problem, announce: Announce, most_gradients: int
    ) -> tuple[Array, tuple[str, ...]]:
        """Logistic weights, a column for each target, and a note if they had to stop early."""
        rows, shown = len(problem.left), max(problem.right_width, 1)
        descents = [
            Descent(problem.gram, problem.penalty, m, rows, shown) for m in problem.moments.T
        ]
        half_sums = problem.gram[0] * np.sqrt(rows / problem.gram[0, 0]) / 2
        self.send_encrypted(self.mixer, problem.left[:, :, None], ((rows, 1, len(descents)), (0,)))
        for step in range(most_gradients):
            if not (moving := [k for k, descent in enumerate(descents) if not descent.settled]):
                break
            self.link.progress(f"gradient {step + 1}")
            period, phases = await announce(np.column_stack([descents[k].weights for k in moving]))
            sums = await self._sigmoid_sums(problem, period, phases)
            for k, column in zip(moving, sums.T, strict=True):
                descents[k].update(column + half_sums - problem.moments[:, k])
        note = (
            f"Training stopped after {most_gradients} gradient(s), short of the optimum: "
            "that is the most that `rounds` and the privacy of this many rows allow."
        )
        settled = all(descent.settled for descent in descents)
        return np.column_stack([d.weights for d in descents]), () if settled else (note,)

    async def _sigmoid_sums(self, problem: Problem, period: float, phases: Array) -> Array:
        """`columns.T @ (sigmoid(scores) - 1/2)`."""
        terms = waves(phases % MODULUS / MODULUS, period, first=True)[..., None]
        left, right_width, outputs = problem.left, max(problem.right_width, 1), phases.shape[1]
        by_column = (*terms.shape[:3], right_width), (0, 1)
        self.send_encrypted(self.mixer, terms, (terms.shape, (0,)), by_column)
        shapes = (*phases.shape, 1), (left.shape[1], outputs), (outputs, right_width)
        (sigmoids, of_left, of_right), theirs = await self.open(self.mixer, *shapes)
        total = checked(theirs, len(problem.gram), outputs) % MODULUS
        total[: left.shape[1]] += modular_matmul(left.T, sigmoids[..., 0]) + of_left
        total[-right_width:] += of_right.T
        return signed(total) / (column_norm(len(left)) * wave_scale(len(left)) ** 2)

    async def _decrypt(self, ciphertexts: list[bytes]) -> Array:
        if isinstance(self._key, SecretKey):
            return self._key.decrypt(ciphertexts)
        self.link.send(COORDINATOR, ToDecrypt(ciphertexts))
        reply = await self.link.receive(COORDINATOR, Decrypted)
        return checked(reply.slots, len(ciphertexts), SLOTS)
