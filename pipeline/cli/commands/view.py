"""`admit view`: browse a run in a web browser."""

import logging
import socket
import sys
from contextlib import closing

from pipeline.cli.arguments import Parser
from pipeline.errors import Refused

_LOOPBACK = "127.0.0.1"
_USUAL_PORT = 7575
_QUIET_SECONDS = 2


def main(arguments: list[str]) -> int:
    """Serve a folder's pages on loopback until Ctrl-C."""
    parser = Parser("view", "example:\n  admit view runs/a")
    parser.add_argument("run", metavar="RUN", help="a run, sweep, series or spool folder")
    parser.add_argument(
        "--port", type=int, metavar="N", help=f"{_USUAL_PORT} by default, or any free one if that is taken"
    )
    options = parser.parse_args(arguments)
    if options.port is not None and options.port not in range(2**16):
        parser.error(f"--port {options.port} is not from 0 to 65535")

    from waitress.server import create_server

    from pipeline.web.viewer.app import make_app
    from pipeline.web.viewer.open_runs import OpenRuns

    with closing(OpenRuns(options.run)) as runs, _listen(options.port) as listener:
        if not runs.is_sweep:
            run = runs.get(None)
            if run.overview(timeout=_QUIET_SECONDS) is None:
                print("Working out the findings and charts...", file=sys.stderr)
                run.overview(timeout=None)
        # It warns whenever a request has to wait for another.
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)
        server = create_server(make_app(runs), sockets=[listener])
        print(f"Serving at http://{_LOOPBACK}:{listener.getsockname()[1]}/ until Ctrl-C", flush=True)
        server.run()
    return 0


def _listen(port: int | None) -> socket.socket:
    try:
        return socket.create_server((_LOOPBACK, _USUAL_PORT if port is None else port))
    except OSError as error:
        if port is None:
            return _listen(0)
        raise Refused(f"Port {port} can't be used: {error.strerror}. Choose another, or leave --port out.") from None
