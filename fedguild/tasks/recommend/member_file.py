"""Reads a member's ratings as its keys and the job's options say, and tells it how."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from fedguild.clients.context import MemberContext
from fedguild.clients.horizontal.holdout import own_holdout_key
from fedguild.data.data_set import DataSet
from fedguild.data.describe import describe_file
from fedguild.data.features import SMALLEST_BUCKET
from fedguild.data.holdout import LOCAL_KEY
from fedguild.data.odd_values import OddValues, is_wild
from fedguild.data.reading import ColumnReading, Reading
from fedguild.data.roles import Sample, check_named_columns
from fedguild.data.size import TableSize
from fedguild.data.spelling import fold
from fedguild.data.tables import Table
from fedguild.errors import InputError
from fedguild.tasks.recommend.messages import RecommendOptions
from fedguild.tasks.recommend.ratings import (
    RatingColumns,
    check_pairs_alone,
    ratings_in,
    read_pairs,
    samples_in,
    users_in,
)
from fedguild.tasks.recommend.side_features import NO_FEATURES, tags_in
from fedguild.tasks.recommend.split import RatingSplit
from fedguild.wire import Array


def read_own_split(context: MemberContext[RecommendOptions]) -> RatingSplit:
    return _split(*_read_own(context), context.options, own_holdout_key(context))


def read_split(
    path: Path, data_set: DataSet, options: RecommendOptions, key: bytes = LOCAL_KEY
) -> RatingSplit:
    return _split(*_read(path, data_set, options), options, key)


def describe_member(context: MemberContext[RecommendOptions]) -> Reading:
    options = context.options
    table, columns = _read_own(context)
    split = _split(table, columns, options, own_holdout_key(context))
    whole, values = split.whole, split.whole.value
    pairs = f"{len(whole):,}, by {len(whole.users):,} users of {len(whole.items):,} items"
    facts = {
        "File": describe_file(table),
        "Events" if options.implicit else "Ratings": pairs
        + f", from {values.min():.6g} to {values.max():.6g}" * (not options.implicit),
        "Pairs": f"{len(split.train):,} to train on, {len(split.held_out):,} to measure on",
    }
    size = TableSize(len(whole), users=len(whole.users), items=len(whole.items))
    warnings: tuple[str, ...] = () if options.implicit else tuple(_odd_ratings(values))
    for name, own in ((columns.user, whole.users), (columns.item, whole.items)):
        if all(key.endswith(".0") for key in own):
            warnings += (f"{name!r} is compared as text, so {own[0]} is not {own[0][:-2]}.",)
    return Reading(facts, tuple(_columns(table, columns, options)), warnings, size)


def _columns(
    table: Table, columns: RatingColumns, options: RecommendOptions
) -> Iterator[ColumnReading]:
    rating = "over 0 is an event" if options.implicit else "repeated ones count as their mean"
    roles = {
        columns.user: ("users", "compared as text"),
        columns.item: ("items", "compared as text"),
        columns.rating: ("ratings", rating),
        columns.data_set.split or "": ("split", "says which pairs are train, valid and test"),
        **dict.fromkeys(options.user_features, ("feature", "describes the user")),
    }
    by_name = {fold(name): role for name, role in roles.items()}
    for name in table.names:
        kind, treatment = by_name.get(fold(name), ("other", "not used"))
        yield ColumnReading(name, kind, treatment, notable=kind == "other")


def _odd_ratings(values: Array) -> Iterator[str]:
    odd = OddValues.of(values, SMALLEST_BUCKET)
    if len(far := values[np.isin(values, odd.special) | is_wild(values, odd.usual)]):
        yield (
            f"{len(far):,} rating(s), such as {far[0]:.12g}, lie far from all others. "
            "If they stand for no rating, list them under `missing`."
        )


def _read_own(context: MemberContext[RecommendOptions]) -> tuple[Table, RatingColumns]:
    table, columns = _read(context.data, context.data_set, context.options)
    if context.budget:
        check_pairs_alone(table, columns, rated=not context.options.implicit)
    return table, columns


def _read(path: Path, data_set: DataSet, options: RecommendOptions) -> tuple[Table, RatingColumns]:
    data_set.refuse(
        "weight", "class_weight", "monotone", "bins", "positive", "repeated_ids", task="recommend"
    )
    keys = replace(data_set.data_set, data=None)
    columns = RatingColumns(keys.id or "user", options.item_column, keys.label or "rating", keys)
    table = read_pairs(path, columns, rated=not options.implicit)
    check_named_columns(table)
    return table.without(*keys.ignore), columns


def _split(
    table: Table, columns: RatingColumns, options: RecommendOptions, key: bytes
) -> RatingSplit:
    ratings, features = ratings_in(table, columns, implicit=options.implicit), NO_FEATURES
    if options.user_features:
        features = tags_in(table, users_in(table, columns), options.user_features)
    samples = samples_in(table, columns, implicit=options.implicit)
    if samples is None:
        return RatingSplit(ratings, ratings.held_out(options.held_share, key), columns, features)
    if (samples > Sample.TRAIN).all():
        raise InputError(f"{table.path}: `split` leaves no pair to train on.")
    return RatingSplit(ratings, samples > Sample.TRAIN, columns, features, samples > Sample.VALID)
