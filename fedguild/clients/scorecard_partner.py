"""A partner's role in a scorecard.

It keeps its bins' edges and every row's bin. It learns which of its features were chosen, and
handles their counts of bad rows, their WOE and their points only encrypted or as random shares.
The mixer also learns the coefficients of partners' WOE, which say nothing of any bin.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from fedguild.clients.align import open_shared, read_own
from fedguild.clients.parts import hand_over
from fedguild.clients.regression_mixer import Gradients, Partner
from fedguild.clients.scorecard_part import ScorecardPart, save_part
from fedguild.clients.seat import Seat
from fedguild.crypto.product import modular_matmul
from fedguild.crypto.randomness import Stream
from fedguild.errors import ProtocolError
from fedguild.messages.regression import Products, Share, Trial, checked
from fedguild.messages.relay import Findings
from fedguild.messages.scorecard import Catalogue, EncryptedPoints, Selection
from fedguild.models.regression import allowed_gradients
from fedguild.models.scorecard import ScorecardOptions, fit_binnings
from fedguild.runtime.link import Link
from fedguild.wire import Array


async def partner(link: Link, seat: Seat[ScorecardOptions]) -> Findings:
    options = seat.options
    rows = await open_shared(link, read_own(seat), holdout=options.holdout)
    team = await Partner.start(link, str(seat.label_holder), coordinator=options.coordinator)
    stream = Stream()
    binnings = [
        replace(each, ids=tuple(stream.permutation(len(each.ids)).tolist()))
        for each in fit_binnings(rows.features.take(rows.train), options.bins)
    ]
    allowed_gradients(int(rows.train.sum()), 0, [len(binnings)], 1)  # refuses too few rows
    bins = np.column_stack([each.bins(rows.features) for each in binnings])
    in_bin = bins[:, :, None] == np.arange(max(len(each.ids) for each in binnings))
    training = in_bin[rows.train]

    names = tuple(each.column.name for each in binnings)
    sizes = tuple(len(each.ids) for each in binnings)
    link.send(team.holder, Catalogue(names, sizes, training.sum(axis=0)))
    masked, share = (await team.receive_encrypted()).multiply(training, summed=(0,))
    link.send(team.holder, Products((masked,), share))

    woe = await _look_up(team, training, summed=(2,))
    points = await (
        _mix(team, np.hstack(woe)) if team.mixes else link.receive(team.holder, EncryptedPoints)
    )
    if not points.tables.keys() <= set(range(len(binnings))):
        raise ProtocolError("points for a feature that this member does not have")
    part = ScorecardPart(
        tuple(binnings[index] for index in points.tables),
        tuple(checked(t, sizes[index], 64, dtype=np.uint8) for index, t in points.tables.items()),
        points.public_key,
    )

    if options.holdout:
        woe = await _look_up(team, in_bin[rows.held_out], summed=(2,))
        sums = await _look_up(team, in_bin[rows.held_out], summed=(1, 2))
        if team.mixes:
            await team.gram(np.hstack(woe), sum(each.shape[1] for each in woe))
            await team.shuffle(np.sum(sums, axis=0)[:, None])
    saved = save_part(seat.folder, part, binnings)
    await hand_over(link, seat, "scorecard")
    return Findings(files=saved, matched_rows=len(rows.ids))


async def _look_up(team: Partner, in_bin: Array, summed: tuple[int, ...]) -> list[Array]:
    """Pick each row's entries from an encrypted table. The mixer gets every partner's share."""
    masked, share = (await team.receive_encrypted()).multiply(in_bin, summed=summed)
    team.link.send(team.holder, Products((masked,), None))
    if not team.mixes:
        team.link.send(team.mixer, Share(share))
        return []
    shape = (len(share), *[None] * (share.ndim - 1))
    return [*await team.collect(shape for _ in team.dealers), share]


async def _mix(team: Partner, woe: Array) -> EncryptedPoints:
    """Help with the correlations and the fit, holding a share of all partners' WOE columns."""
    await team.gram(woe, woe.shape[1])
    selection = await team.link.receive(team.holder, Selection)
    right = woe[:, np.isin(np.arange(woe.shape[1]), selection.features)]
    rows, chosen = right.shape
    left = await team.receive_encrypted()
    width = left.shape[1]
    allowed = partial(allowed_gradients, rows, width - chosen - 1, [max(chosen, 1)])
    gradients = Gradients(team, left, right, width, allowed)
    while isinstance(message := await team.next_step(EncryptedPoints), Trial):
        phases = modular_matmul(right, checked(message.weights, chosen, 1))
        await gradients.sigmoid_sums(message.period, phases)
    return message
