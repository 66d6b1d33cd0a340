"""The server of a Keras job.

It learns each member's column names, the classes and categories that enough rows have, each
column's mean and spread, and sums over all members: each round's update, and held-out marks.
Under privacy all but the column names carry noise.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fedguild import files
from fedguild.data.describe import count_warnings
from fedguild.data.tables import read_table
from fedguild.errors import InputError
from fedguild.ledger.shrinkage import held_out_gain
from fedguild.messages.rounds import Model
from fedguild.models.keras_blueprint import check_approved, read_blueprint
from fedguild.models.metrics import constant_prediction, row_losses
from fedguild.models.optimisers import Optimiser
from fedguild.strategies.horizontal.server import HorizontalServer
from fedguild.strategies.horizontal.spec import TrainingSpec, Validation
from fedguild.tasks.keras.agreement import agree
from fedguild.tasks.keras.building import (
    build,
    default_blueprint,
    group_weights,
    load_weights,
    shared_weights,
)
from fedguild.tasks.keras.encoding import Encoding
from fedguild.tasks.keras.messages import (
    CLASSES_CLIP,
    EVALUATION_SHARE,
    KERAS_FILE,
    PRIVATE_HIDDEN,
    QUANTITY_CLIP,
    KerasEvaluation,
    KerasOptions,
    KerasSetup,
)
from fedguild.wire import Array, tagged

_VALIDATION_ROWS = 10_000
# Rounding can put a row on the other side of a ReLU's kink, which moves a gradient this much.
_KINK = 0.02


@tagged("Start")
class KerasStart:
    setup: KerasSetup
    model: Model


@dataclass(frozen=True)
class Sources:
    """The server's own files, and the names that the label may have in the public one."""

    model: Path | None
    public: Path | None
    labels: tuple[str, ...]


def coordinate(
    server: HorizontalServer, options: KerasOptions, sources: Sources
) -> tuple[dict[str, float], list[str]]:
    """The final model's held-out metrics, and notes on what was left out."""
    server.display.progress("Agreeing on columns and classes")
    agreed = agree(server, options)
    schema, encoding = agreed.schema, agreed.encoding
    start = server.once("start", KerasStart, lambda: first_model(encoding, sources.model))
    clip = CLASSES_CLIP if encoding.classes else QUANTITY_CLIP
    if server.privacy:
        clip = server.privacy.plan.settings.clip or clip
        start = replace(start, setup=replace(start.setup, clip=clip))

    training = training_spec(start, sources.public, sources.labels)
    if server.private:
        # Members send gradients. Adam's steps stay bounded however large the noise is.
        rate = options.learning_rate * (0.1 if sources.model else 0.3)
        optimiser = Optimiser("adam", rate, momentum=0.7, decay="linear")
        training = replace(training, optimiser=optimiser)
    model = server.train(training, start.setup, users=agreed.rows, clip=clip)
    files.write_bytes(
        server.folder / KERAS_FILE, start.setup.network().saved(start.setup.weights(model))
    )
    server.settlement.writer.keep_derived(KERAS_FILE)

    size = encoding.marks_size(private=server.private)
    marks = server.sum_statistic(KerasEvaluation(start.setup, model), size, share=EVALUATION_SHARE)
    notes = []
    if unused := encoding.features.unused:
        notes.append(f"These columns are constant or too sparse to use: {', '.join(unused)}.")
    if server.private and encoding.classes and not options.classes:
        notes.append(
            f"The classes are {', '.join(encoding.classes)}. Privacy noise hides a rare class, "
            "whose rows are then left out; to keep one, list all as `classes` under [model]."
        )
    if len(encoding.classes) == 2:
        notes.append(f"The positive class is {encoding.classes[1]!r}.")
    if options.label_kind == "auto" and not options.classes:
        notes += count_warnings(" or ".join(sources.labels) or "label", encoding.classes)
    if schema.text:
        notes.append(f"These columns were read as categories: {', '.join(schema.text)}.")
    if schema.has_few_rows:
        notes.append("Updates came from so few rows that the server could solve them for the rows.")
    if not sources.public:
        notes.append("Members are paid for taking part; to score them, name a `public` table.")
    if marks.vector[0] <= 5 * marks.noise:
        return {}, notes
    if marks.noise:
        ranges = encoding.quality_ranges(marks.vector, marks.noise).items()
        told = ", ".join(f"{name} from {low:.3g} to {high:.3g}" for name, (low, high) in ranges)
        notes.append(f"The metrics carry privacy noise. The true ones likely lie at: {told}.")
    return encoding.quality(marks.vector), notes


def first_model(encoding: Encoding, path: Path | None) -> KerasStart:
    shape = encoding.width, len(encoding.classes)
    if path is not None:
        blueprint = read_blueprint(path)
    elif encoding.private:
        blueprint = default_blueprint(*shape, PRIVATE_HIDDEN)
    else:
        blueprint = default_blueprint(*shape)
    check_approved(blueprint)
    model = build(blueprint, *shape)
    if path is not None:
        load_weights(model, path)
    frozen = [np.ravel(each.numpy()) for each in group_weights(model).frozen]
    setup = KerasSetup(encoding, blueprint, np.concatenate([[], *frozen], dtype=np.float32))
    return KerasStart(setup, shared_weights(model))


def training_spec(
    start: KerasStart, path: Path | None, labels: tuple[str, ...], allowed: Collection[str] = ()
) -> TrainingSpec:
    """With a public table at `path`, each round is watched and the members are scored on it."""
    variances = frozenset(name for name in start.model if name.endswith("moving_variance"))
    setup, training = start.setup, TrainingSpec(start.model, non_negative=variances)
    if path is None:
        return training
    encoding, network = setup.encoding, setup.network(allowed)
    table = read_table(path, [column.name for column in encoding.features.columns])
    label = next(filter(table.has, labels), labels[0] if labels else "label")
    targets = encoding.targets(table, label)
    known = np.flatnonzero(~np.isnan(targets))
    if not len(known):
        raise InputError(f"{path}: no row has one of the classes {', '.join(encoding.classes)}.")
    chosen = np.random.default_rng(0).permutation(known)[:_VALIDATION_ROWS]
    inputs, targets = encoding.inputs(table.take(chosen)), targets[chosen].astype(np.float32)
    constant = constant_prediction(targets, len(encoding.classes), len(targets))

    def validate(model: Model) -> Validation:
        predictions = network.predict(setup.weights(model), inputs)
        marks = encoding.marks(targets, predictions, private=False).sum(axis=0)
        name, value = next(iter(encoding.quality(marks).items()))
        losses = row_losses(targets, predictions)
        falls = row_losses(targets, constant) - losses
        gain = held_out_gain(float(falls.mean()), float(falls.var()), len(falls))
        return Validation(float(losses.mean()), value, name, gain)

    def gradient(model: Model, _round: int) -> Array:
        weights = setup.weights(model)
        return network.gradient(weights, inputs, targets)[: len(weights) - len(setup.frozen)]

    return replace(
        training, validate=validate, gradient=gradient, public_label=label, gradient_tolerance=_KINK
    )
