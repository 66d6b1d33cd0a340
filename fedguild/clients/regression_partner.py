"""A partner's role in linear and logistic regression.

It learns every member's width, and its own weights at each step, rounded to a sixteenth of their
standard error. It sees no gradient, and no label, score or residual but under encryption.
"""

import numpy as np

from fedguild.clients.align import open_shared, read_own
from fedguild.clients.parts import hand_over
from fedguild.clients.regression_columns import Design, agree_on_design, save_part
from fedguild.clients.regression_mixer import Gradients, Partner
from fedguild.clients.regression_shares import phases, validation_scores
from fedguild.clients.regression_validation import mixer_validates
from fedguild.clients.seat import Seat
from fedguild.messages.regression import Fitted, Penalty, Trial, checked
from fedguild.messages.relay import Findings
from fedguild.models.regression import RegressionOptions, RegressionPart
from fedguild.runtime.link import Link
from fedguild.wire import Array


async def partner(link: Link, seat: Seat[RegressionOptions], task: str) -> Findings:
    options = seat.options
    rows = await open_shared(link, read_own(seat))
    team = await Partner.start(link, str(seat.label_holder), coordinator=options.coordinator)
    design = await agree_on_design(team, rows, options.penalty)
    link.send(team.holder, Penalty(design.penalty))

    gradients = None
    if team.mixes:
        dealt = await team.collect((design.rows, design.widths[name]) for name in team.dealers)
        right = np.hstack([*dealt, design.integers])
        await team.gram(right, right.shape[1] - design.widths[link.name])
        if task == "logistic":
            left = await team.receive_encrypted()
            gradients = Gradients(team, left, right, design.width, design.allowed_gradients)
    else:
        team.deal(design.integers)

    while isinstance(message := await team.next_step(Fitted), Trial):
        own = phases(design.scores(_weights(message, design), message.limit), message.period)
        if gradients:
            dealt = await team.collect(own.shape for _ in team.dealers)
            await gradients.sigmoid_sums(message.period, np.sum([own, *dealt], axis=0))
        else:
            team.deal(own)

    part = RegressionPart(design.features, design.transform @ _weights(message, design))
    scores = validation_scores(part.partial(rows.features.take(rows.held_out)))
    if team.mixes:
        dealt = await team.collect(scores.shape for _ in team.dealers)
        await mixer_validates(team, [*dealt, scores], len(dealt))
    else:
        team.deal(scores)
    saved = save_part(seat.folder, part)
    await hand_over(link, seat, task)
    return Findings(files=saved, matched_rows=len(rows.ids))


def _weights(message: Trial | Fitted, design: Design) -> Array:
    return checked(message.weights, len(design.transform), None, dtype=np.float64)
