"""SecretFlow's PSI over its in-memory link, with both parties as threads. Both learn the result."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from measure import measured
from spu import libspu, psi

PARTIES = ("north", "south")
protocol = sys.argv[1]


def party(rank):
    name = PARTIES[rank]
    settings = psi.PsiExecuteConfig(
        protocol_conf=psi.PsiProtocolConfig(
            protocol=psi.parse_protocol(f"PROTOCOL_{protocol}"),
            broadcast_result=True,
            ecdh_params=psi.EcdhParams(psi.EllipticCurveType.CURVE_25519),
        ),
        input_params=psi.InputParams(
            psi.SourceType.SOURCE_TYPE_FILE_CSV, str(Path.cwd() / f"{name}.csv"), ["id"], True
        ),
        output_params=psi.OutputParams(
            psi.SourceType.SOURCE_TYPE_FILE_CSV, str(Path.cwd() / f"{protocol}-{name}.csv")
        ),
    )
    psi.psi_execute(settings, libspu.link.create_mem(link, rank))


link = libspu.link.Desc()
link.recv_timeout_ms = 600_000
for name in PARTIES:
    link.add_party(name, name)
with measured() as report, ThreadPoolExecutor(len(PARTIES)) as pool:
    list(pool.map(party, range(len(PARTIES))))
report.save(f"{protocol}-north.csv")
