"""Private set intersection between two members who share half their ids."""

import random
from functools import partial
from pathlib import Path

from case import Case, DisagreementError, Environment, Setting, Side

OPENMINED = Environment("openmined-psi", "3.11", ("openmined.psi",))
SPU = Environment("spu", "3.11", ("spu==0.9.5",))


def prepare(count: int, setting: Setting) -> str:
    count //= 10 if setting.quick else 1
    write_ids(setting.folder, count)
    return f"{count:,} x {count:,} ids"


def write_ids(folder: Path, count: int) -> None:
    generator = random.Random(0)
    people = [f"c{number}" for number in generator.sample(range(10**12), count * 3 // 2)]
    for name, ids in {"north": people[:count], "south": people[-count:]}.items():
        generator.shuffle(ids)
        (folder / f"{name}.csv").write_text("\n".join(["id", *ids, ""]))


def check(folder: Path, _ours: str, matched_file: str) -> str:
    north, south, matched = (
        set((folder / name).read_text().replace('"', "").split()[1:])
        for name in ("north.csv", "south.csv", matched_file)
    )
    if matched != north & south:
        raise DisagreementError(f"{len(matched ^ (north & south)):,} ids are wrong")
    return f"{len(matched):,} matches, exact"


RR22 = Side("spu, RR22", "alignment_spu.py", ("RR22",), SPU)
# These take many minutes for a million ids.
ON_CURVES = (
    Side("openmined.psi", "alignment_openmined.py", (), OPENMINED),
    Side("spu, ECDH on a raw hash", "alignment_spu.py", ("ECDH",), SPU, "a bit of each id"),
)
CASES = [
    Case(
        name=name,
        title="Private alignment",
        prepare=partial(prepare, count),
        ours=Side("fedguild", "alignment_fedguild.py"),
        peers=peers,
        check=check,
    )
    for name, count, peers in [
        ("alignment", 1_000_000, (RR22,)),
        ("small-alignment", 50_000, (*ON_CURVES, RR22)),
    ]
]
