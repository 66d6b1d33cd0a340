from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import hypergeom
from support_sums import Guild

from fedguild import wire
from fedguild.crypto.sums import masks
from fedguild.crypto.sums.neighbours import graph_of
from fedguild.crypto.sums.scheme import Plan
from fedguild.errors import ProtocolError, RefusalError


def uploaded(members, survivors):
    guild = Guild("masking", members)
    guild.start(10)
    guild.upload(guild.random_vectors(guild.names[:survivors]))
    return guild


def plan_of(members, context=b"sum"):
    return Plan(context, tuple(map(str, range(members))), 3)


@pytest.mark.parametrize("bits", [12, 32, 40])
def test_an_upload_is_exactly_as_wide_as_asked_across_blocks(bits):
    guild = Guild("masking", 3)
    guild.start(70_000, bits)
    vectors = guild.random_vectors()
    for name, values in vectors.items():
        guild.add(name, upload := guild.protect(name, values))
        assert len(upload) * 8 == 70_000 * bits
    assert guild.open().tolist() == guild.expected(vectors)


def test_below_the_threshold_server_and_members_both_refuse():
    guild = uploaded(10, survivors=6)
    with pytest.raises(RefusalError, match="7 of 10"):
        guild.collector.requests()
    with pytest.raises(RefusalError, match="7 of 10"):
        guild.reveal("m000")


def test_too_few_replies_open_nothing():
    guild = uploaded(10, survivors=10)
    with pytest.raises(RefusalError, match="takes 7"):
        guild.open(silent=guild.names[6:])


def test_a_member_answers_once_so_never_gives_both_shares_of_a_peer():
    guild = uploaded(4, survivors=4)
    guild.reveal("m000")
    with pytest.raises(RefusalError):
        guild.reveal("m000", survivors=guild.names[:3])


def test_a_member_reported_as_dropped_does_not_help():
    guild = uploaded(4, survivors=4)
    with pytest.raises(RefusalError, match="its own vector"):
        guild.reveal("m000", survivors=guild.names[1:])


def test_replies_stay_locked_if_members_were_told_different_survivors():
    guild = uploaded(10, survivors=10)
    dealt = wire.decode(guild.memory["m000"], dict)["held"]["m001"]["own_seed"]
    replies = {name: guild.reveal(name) for name in guild.names[:5]}
    replies |= {name: guild.reveal(name, survivors=guild.names[1:]) for name in guild.names[5:]}
    assert dealt not in b"".join(replies.values())
    with pytest.raises(ProtocolError):
        guild.collector.finish(replies)


def test_a_damaged_share_is_an_error_and_never_a_wrong_sum():
    guild = uploaded(3, survivors=3)
    replies = {name: guild.reveal(name) for name in guild.names}
    reply = wire.decode(replies["m000"], masks.Reply)
    damaged = reply.locked_shares[:-1] + bytes([reply.locked_shares[-1] ^ 1])
    replies["m000"] = wire.encode(replace(reply, locked_shares=damaged))
    with pytest.raises(ProtocolError, match="do not match"):
        guild.collector.finish(replies)


def test_the_server_cannot_withhold_a_members_neighbours():
    guild = uploaded(4, survivors=1)
    briefing = wire.decode(guild.collector.briefing("m001"), dict[str, masks.Dealing])
    del briefing["m002"]
    with pytest.raises(ProtocolError, match="neighbours"):
        guild.protect("m001", np.arange(10), briefing=wire.encode(briefing))


def test_a_sparse_cohort_survives_thirty_per_cent_dropping():
    guild = Guild("masking", 70)
    guild.start(10)
    assert len(graph_of(guild.plan).neighbours("m000")) < 50
    vectors = guild.random_vectors(guild.names[:58])
    guild.upload(vectors)
    assert guild.open(silent=guild.names[49:]).tolist() == guild.expected(vectors)


@pytest.mark.parametrize("members", [65, 300, 5000])
def test_the_sparse_graph_is_mutual_and_rarely_short_of_shares(members):
    graph = graph_of(plan_of(members))
    neighbours = graph.neighbours("0")
    assert all("0" in graph.neighbours(neighbour) for neighbour in neighbours)
    assert len(neighbours) + 1 < 2 * graph.threshold < 250
    kept = hypergeom(members - 1, members - 1 - members * 3 // 10, len(neighbours))
    assert members * kept.cdf(graph.threshold - 1) <= 2**-20
    assert set(graph_of(plan_of(members, b"next")).neighbours("0")) != set(neighbours)


def test_dropouts_that_would_cut_the_graph_are_refused():
    graph = graph_of(plan_of(1000))
    graph.check_survivors(graph.circle[graph.reach - 1 :])
    with pytest.raises(RefusalError, match="apart"):
        graph.check_survivors(graph.circle[5 : 5 - graph.reach])
