"""A loopback proxy in front of a test's database, which can lose the reply to a COMMIT."""

import re
import socket
import socketserver
from contextlib import contextmanager, suppress
from select import select
from threading import Thread

from sqlalchemy import make_url

_PORTS = {"postgresql": 5432, "mysql": 3306}
# The drivers are made to speak in the clear, so that the statements can be read.
_PLAIN = {
    "postgresql": {"sslmode": "disable", "gssencmode": "disable"},
    "mysql": {"ssl_disabled": "true"},
}
_COMMIT = re.compile(rb"COMMIT(?!TED)")


class Proxy(socketserver.ThreadingTCPServer):
    """`lose_reply()` is asked once the server has answered a COMMIT. If true, the line is cut."""

    daemon_threads = True

    def __init__(self, url):
        super().__init__(("127.0.0.1", 0), _Line)
        url = make_url(url)
        backend = url.get_backend_name()
        self.target = url.host, url.port or _PORTS[backend]
        url = url.set(host="127.0.0.1", port=self.server_address[1])
        self.url = url.update_query_dict(_PLAIN[backend]).render_as_string(hide_password=False)
        self.lose_reply = lambda: False
        self.lost = 0


class _Line(socketserver.BaseRequestHandler):
    def handle(self):
        proxy, client, committing = self.server, self.request, False
        with suppress(OSError), socket.create_connection(proxy.target) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := (source := select([client, server], [], [])[0][0]).recv(65536):
                if source is client:
                    committing = bool(_COMMIT.search(data))
                elif committing and proxy.lose_reply():
                    proxy.lost += 1
                    return
                (server if source is client else client).sendall(data)


@contextmanager
def proxied(url):
    with Proxy(url) as proxy:
        Thread(target=proxy.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
