"""Becomes a worker. Only a rank starts it: see runner/node/worker_process.cpp."""

import sys

if sys.version_info < (3, 10):  # noqa: UP036
    sys.exit(sys.executable + " is older than Python 3.10. Set PACKRUN_PYTHON to a newer one")

from packrun._worker.process import serve

serve(*sys.argv[1:])
