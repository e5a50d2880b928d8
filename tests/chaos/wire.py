"""The line between processes and their server, for faults to cut."""

import socket
from contextlib import suppress
from threading import Thread

from support.proxy import Proxy


class Wire(Proxy):
    request_queue_size = 128  # everyone reconnects at once

    def __init__(self, url):
        super().__init__(url)
        self._open = set()
        Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def finish_request(self, request, client_address):
        self._open.add(request)
        try:
            super().finish_request(request, client_address)
        finally:
            self._open.discard(request)

    def cut(self):
        for connection in self._open.copy():
            with suppress(OSError):  # it has just closed
                connection.shutdown(socket.SHUT_RDWR)

    def lose_replies(self, after, count):
        """Lets `after` commits be answered, and then loses the replies to `count`."""
        verdicts = iter([False] * after + [True] * count)
        self.lose_reply = lambda: next(verdicts, False)
