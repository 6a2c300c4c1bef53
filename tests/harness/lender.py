"""One control plane for all of pytest's workers. It starts when the first of them asks for it."""

import threading
import traceback
from contextlib import ExitStack, suppress
from multiprocessing.connection import Client, Listener

from tests.harness.cluster import Cluster
from tests.harness.controlplane import control_plane

ASK, CLOSE = "ask", "close"


class Lender:
    """Runs in pytest's main process, which outlives every worker."""

    def __init__(self):
        self._listener = Listener(family="AF_UNIX", backlog=64)
        self.address = self._listener.address
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def close(self):
        with Client(self.address) as connection:
            connection.send(CLOSE)
        self._thread.join()

    def _serve(self):
        answer = None
        with self._listener, ExitStack() as stack:
            while True:
                # A worker may be interrupted while it asks.
                with self._listener.accept() as connection, suppress(EOFError, ConnectionError):
                    if connection.recv() == CLOSE:
                        return
                    answer = answer or _start(stack)
                    connection.send(answer)


def _start(stack):
    """The cluster's folder and port, or the traceback of why there is none."""
    try:
        cluster = stack.enter_context(control_plane())
    except Exception:
        return traceback.format_exc()
    return cluster.folder, cluster.port


def borrow(address):
    with Client(address) as connection:
        connection.send(ASK)
        answer = connection.recv()
    assert isinstance(answer, tuple), f"the control plane did not start:\n{answer}"
    return Cluster(*answer)
