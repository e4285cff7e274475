"""Running a script where the only network is loopback, as every test that starts Ray must."""

import os
import subprocess
import sys

import pytest

from tests.support import ROOT

_UNSHARE = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
_UNSHARE += [] if os.geteuid() == 0 else ["--map-root-user"]
_LOOPBACK_UP = """
import fcntl, runpy, socket, struct, sys
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 0x41))  # SIOCSIFFLAGS: up and running
runpy.run_module(sys.argv.pop(1), run_name="__main__")
"""


def run_isolated(module, *arguments, home):
    """In namespaces of its own, so that all it starts ends with it."""
    try:
        subprocess.run([*_UNSHARE, "true"], check=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("this system gives no network namespace")
    private = {
        "HOME": str(home),
        "PYTHONPATH": str(ROOT),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    command = [*_UNSHARE, sys.executable, "-c", _LOOPBACK_UP, module, *arguments]
    result = subprocess.run(command, cwd=home, env=os.environ | private, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-6000:]
    return result.stdout
