"""A TCP proxy on loopback in front of the tests' PostgreSQL, which hands a test the moment of each COMMIT."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

COMMIT = b"COMMIT\0"


class Link:
    """One client's connection, stopped at its COMMIT."""

    def __init__(self, client, server):
        self.client, self.server, self.held = client, server, b""
        self._answered, self._ended = threading.Event(), False

    def pass_answers(self):
        with suppress(OSError):
            while data := self.server.recv(65536):
                with suppress(OSError):
                    self.client.sendall(data)
                self._answered.set()
        self._ended = True
        self._answered.set()
        self.cut_client()

    def send_commit(self):
        self._answered.clear()
        with suppress(OSError):
            self.server.sendall(self.held)
        self.held = b""

    def await_answer(self):
        assert self._ended or self._answered.wait(60)

    def cut_client(self):
        with suppress(OSError):
            self.client.shutdown(socket.SHUT_RDWR)

    def cut(self):
        self.cut_client()
        with suppress(OSError):
            self.server.shutdown(socket.SHUT_RDWR)


class Proxy:
    """`on_commit(link)` is called before the server sees a COMMIT. If it does nothing, the COMMIT goes on."""

    def __init__(self, url):
        self._target, self._listener = (url.host, url.port), socket.create_server(("127.0.0.1", 0))
        self.url = url.set(port=self._listener.getsockname()[1])
        self.on_commit, self.refusing = lambda link: None, False
        self._links, self._threads = [], ThreadPoolExecutor(200)
        self._jobs = []
        self._accepting = self._threads.submit(self._accept)

    def _accept(self):
        with suppress(OSError):
            while True:
                self._jobs.append(self._threads.submit(self._serve, self._listener.accept()[0]))

    def _serve(self, client):
        with client, socket.socket() as server:
            if self.refusing or server.connect_ex(self._target):
                return
            for each in (client, server):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._links.append(link := Link(client, server))
            answers = self._threads.submit(link.pass_answers)
            try:
                with suppress(OSError):
                    while data := client.recv(65536):
                        link.held = data
                        if COMMIT in data:
                            self.on_commit(link)
                        server.sendall(link.held)
            finally:
                link.cut()
                answers.result()

    def cut_all(self):
        for link in self._links:
            link.cut()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._accepting.result()
        self._listener.close()
        self.cut_all()
        self._threads.shutdown()
        for job in self._jobs:
            job.result()
