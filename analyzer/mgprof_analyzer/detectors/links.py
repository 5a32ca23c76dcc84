"""`slow_link`: one group or pair moves the same messages more slowly than its like."""

from __future__ import annotations

import numpy as np

from mgprof_analyzer import units
from mgprof_analyzer.detectors.suspicion import Suspicion
from mgprof_analyzer.measure.arrays import grouped, quantiles_around, take
from mgprof_analyzer.measure.measurements import Steady
from mgprof_analyzer.measure.traffic import Traffic
from mgprof_analyzer.model.scenario import SetTransfer

_SLOWER = 1.5
_LEAST_MESSAGES = 3
_LEAST_MAGNITUDE = 16  # smaller messages time the hosts more than the link
_MOST_LINKS = 64


def slow_link(steady: Steady) -> Suspicion | None:
    links = steady.summary.traffic.by("op", "size", "magnitude", "group", "sender", "receiver")
    links = take(
        links,
        (links.magnitude >= _LEAST_MAGNITUDE) & (links.count >= _LEAST_MESSAGES) & (links.bounds < links.count / 2),
    )
    if len(links) < 2:
        return None
    members = [_members(steady, links, row) for row in range(len(links))]
    # Links between hosts are slower than those inside one by design, so each is held against its own sort.
    hosts = np.array([len({steady.facts.hosts.get(rank) for rank in ranks}) for ranks in members])
    _, sort = grouped(links.op, links.size, links.magnitude, hosts)
    pace = links.transfer_s / links.bytes
    usual = quantiles_around(sort, pace, int(sort.max()) + 1, 0.5)[0][sort]
    slow = np.flatnonzero(pace > _SLOWER * usual)
    if not len(slow):
        return None
    excess_s = (links.transfer_s * (1 - usual / pace))[slow]
    slow = slow[np.argsort(-excess_s, kind="stable")][: min(int((excess_s >= excess_s.max() / 10).sum()), _MOST_LINKS)]
    worst = slow[0]
    op, group = steady.vocabulary.names[links.op[worst]], steady.group_name(links.group[worst])
    is_pair = links.sender[worst] >= 0
    what = (
        f"Messages from rank {links.sender[worst]} to rank {links.receiver[worst]} move"
        if is_pair
        else f"The {op} of group {group} ({units.ranks(members[worst])}) moves"
    )
    ranks = tuple(sorted({rank for row in slow for rank in members[row]}))
    names = sorted({steady.facts.hosts[rank] for rank in members[worst] if rank in steady.facts.hosts})
    return Suspicion(
        kind="slow_link",
        summary=(
            f"{what} {units.rate(1 / pace[worst])}, where other {'pairs' if is_pair else 'groups'} move "
            f"messages of that size at {units.rate(1 / usual[worst])}."
        ),
        evidence={
            "op": op,
            "group": group,
            "link_bytes_per_s": float(1 / pace[worst]),
            "peers_bytes_per_s": float(1 / usual[worst]),
            "message_bytes": float(links.mean_bytes[worst]),
        },
        fix_type="hardware",
        complexity=4,
        actions=(
            f"Test the links of {', '.join(names[:4]) or units.ranks(members[worst])} with `mgprof bench`, and check "
            "`nvidia-smi nvlink -s`, `ibstat` and the switch's error counters.",
            "Check the placement (`nvidia-smi topo -m`), and which transport NCCL chose (`NCCL_DEBUG=INFO`).",
        ),
        ranks=ranks,
        phase=op,
        location=steady.facts.sites.get(int(links.site[worst])),
        fix=tuple(
            SetTransfer(
                factor=float(usual[row] / pace[row]),
                ops=(steady.vocabulary.names[links.op[row]],),
                groups=(steady.group_name(links.group[row]),),
                pairs=((int(links.sender[row]), int(links.receiver[row])),) if links.sender[row] >= 0 else (),
                min_bytes=2 ** int(links.magnitude[row]),
                max_bytes=2 ** (int(links.magnitude[row]) + 1) - 1,
            )
            for row in slow
        ),
    )


def _members(steady: Steady, links: Traffic, row: int) -> tuple[int, ...]:
    if links.sender[row] >= 0:
        return int(links.sender[row]), int(links.receiver[row])
    return steady.groups[steady.group_name(links.group[row])]
