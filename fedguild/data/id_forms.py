"""Notices ids that fail to match because of how they are written."""

import re
from collections.abc import Mapping, Sequence
from itertools import chain, combinations

import numpy as np

from fedguild.data.id_rules import RULES
from fedguild.data.texts import Texts
from fedguild.wire import Array

_MOST_EXAMINED = 20_000
_LOW_RATE = 0.1
_TELLING_MATCHES = 12  # so many that would be expected, where hardly any are found
# Each form, and what to do about it.
_FORMS = {
    "a leading zero": (r"(?<![\d.])0\d", 'normalise_ids = ["leading-zeros"]'),
    "a leading +": (r"^\+", 'normalise_ids = ["phone"]'),
    "a closing .0": (r"\.0$", "ids that are written without it"),
    "a space": (r"\s", 'normalise_ids = ["spaces"]'),
    "a small letter": (r"[a-z]", 'normalise_ids = ["case"]'),
    "a capital letter": (r"[A-Z]", 'normalise_ids = ["case"]'),
    "punctuation": (r"(?<=.)[^\w\s]", 'normalise_ids = ["punctuation"]'),
}


def match_warnings(ids: Texts, matched: Array, fewest_ids: int) -> list[str]:
    """From a member's ids, the positions of those that matched, and the shortest list's size."""
    if len(matched) == len(ids):
        return []
    is_matched = np.zeros(len(ids), bool)
    is_matched[matched] = True
    sample = slice(None, None, -(-len(ids) // _MOST_EXAMINED))
    examined, hits = ids.take(sample).tolist(), is_matched[sample]
    for form, (pattern, remedy) in _FORMS.items():
        has_form = np.array(
            [found is not None for found in map(re.compile(pattern).search, examined)]
        )
        for word, group in (("with", has_form), ("without", ~has_form)):
            expected = group.sum() * hits[~group].mean() if (~group).any() else 0
            if expected >= _TELLING_MATCHES and hits[group].sum() < _LOW_RATE * expected:
                among = f", of {len(examined):,} examined," * (len(examined) < len(ids))
                return [
                    f"{hits[group].sum():,} of the {group.sum():,} ids {word} {form}{among} "
                    f"matched, but {hits[~group].mean():.0%} of the others. If another member "
                    f"writes them differently, all members need {remedy}."
                ]
    if len(matched) < _LOW_RATE * fewest_ids:
        return [
            f"Only {len(matched):,} ids matched, though every member has at least {fewest_ids:,}. "
            f"Here they are written like {ids[0][:40]!r}. If other members write them differently, "
            "all need the same `normalise_ids`."
        ]
    return []


def better_rules(members: Mapping[str, Sequence[str]]) -> tuple[tuple[str, ...], int]:
    """Where all files are at hand: the rules under which most ids match, and their number."""

    def matches(rules: tuple[str, ...]) -> int:
        lists = list(members.values())
        for rule in rules:
            lists = [list(map(RULES[rule], ids)) for ids in lists]
        distinct = list(map(set, lists))
        merges = any(len(a) < len(b) for a, b in zip(distinct, lists, strict=True))
        return 0 if merges else len(set.intersection(*distinct))

    best: tuple[str, ...] = ()
    most = matches(best)
    every = [*chain.from_iterable(members.values())]
    useful = [name for name, rule in RULES.items() if any(rule(key) != key for key in every)]
    for rules in dict.fromkeys([*combinations(useful, 1), *combinations(useful, 2), (*useful,)]):
        if most < min(map(len, members.values())) and (count := matches(rules)) > most:
            best, most = rules, count
    return best, most
