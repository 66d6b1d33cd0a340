"""Running a command where it can reach only loopback, and seeing where it tried to connect."""

import re
import shutil
import subprocess

LOOPBACK_ONLY = [
    *("unshare", "--map-root-user", "--net"),
    *("sh", "-c", 'ip link set lo up && exec "$@"', "-"),
]


def can_trace():
    tools = all(shutil.which(tool) for tool in ("unshare", "ip", "strace"))
    return (
        tools and subprocess.run([*LOOPBACK_ONLY, "strace", "-o/dev/null", "true"]).returncode == 0
    )


def traced(command, folder):
    """Run a command and its children. Returns the (call, host, port) of each internet socket."""
    trace = folder / "network.trace"
    strace = ["strace", "-f", "--seccomp-bpf", "-e", "trace=bind,connect,sendto,sendmsg,sendmmsg"]
    strace += ["-e", "signal=none", "-s", "0", "-o", trace]
    done = subprocess.run(
        [*LOOPBACK_ONLY, *strace, *command], cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]
    found = re.findall(r'(\w+)\(.*?sin6?_port=htons\((\d+)\).*?"([^"]+)"', trace.read_text())
    return {(call, host, int(port)) for call, port, host in found}
