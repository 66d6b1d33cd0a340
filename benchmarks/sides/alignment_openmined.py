"""openmined.psi with a compressed set and fedguild's chance of a false match. One side learns."""

from pathlib import Path

import private_set_intersection.python as psi
from measure import measured


def relay(message, kind):
    data = message.SerializeToString()
    sizes.append(len(data))
    return kind.FromString(data)


sizes = []
with measured() as report:
    north, south = (Path(name).read_text().split()[1:] for name in ("north.csv", "south.csv"))
    client, server = psi.client.CreateWithNewKey(True), psi.server.CreateWithNewKey(True)
    setup = server.CreateSetupMessage(2**-40, len(north), south, psi.DataStructure.GCS)
    response = server.ProcessRequest(relay(client.CreateRequest(north), psi.Request))
    rows = client.GetIntersection(relay(setup, psi.ServerSetup), relay(response, psi.Response))
    Path("openmined.csv").write_text("\n".join(["id", *(north[row] for row in rows)]))
report.save("openmined.csv", sent_bytes=sum(sizes))
