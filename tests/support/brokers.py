"""Throwaway brokers on loopback, each with a plain client that knows nothing of FastStream."""

import asyncio
import os
import shutil
import signal
import socket
import subprocess
from contextlib import asynccontextmanager, suppress
from urllib.parse import quote

import aio_pika
import nats
import redis

from .servers import Server, _free_port

PASSWORD = "s3cret/Pa55"
_LOGIN = f"ensue:{quote(PASSWORD, safe='')}@127.0.0.1:{{port}}"


class BrokerServer(Server):
    """`put` and `read` make a durable channel if there is none. `read` gives all that is in it."""

    stop_signal = signal.SIGTERM
    abort_signal = signal.SIGKILL

    def _install_command(self):
        return ["true"]

    def _answers(self):
        if self._process.poll() is not None:
            raise self._failure()
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return self._is_ready()
        return False

    def _is_ready(self):
        return True

    def send_signal(self, number):
        self._process.send_signal(number)


class RabbitMQ(BrokerServer):
    # Debian's wrapper on the PATH would start the machine's own node.
    binaries = ("/usr/lib/rabbitmq/bin/rabbitmq-server", "epmd")
    url_template = f"amqp://{_LOGIN}/"

    def __enter__(self):
        self._epmd_port, self._distribution_port = _free_port(), _free_port()
        self._read = {}
        # Erlang would leave a daemon behind, listening everywhere, if it found none running.
        self._epmd = subprocess.Popen(
            [shutil.which("epmd"), "-address", "127.0.0.1", "-port", str(self._epmd_port)]
        )
        return super().__enter__()

    def __exit__(self, *_):
        try:
            super().__exit__()
        finally:
            self._epmd.kill()
            self._epmd.wait()

    def _serve_command(self):
        home = self.directory
        (home / "rabbitmq.conf").write_text(
            f"listeners.tcp.1 = 127.0.0.1:{self.port}\n"
            f"default_user = ensue\ndefault_pass = {PASSWORD}\n"
            f"max_message_size = {2**20}\n"
        )
        settings = {
            "HOME": home,
            "RUNNING_UNDER_SYSTEMD": "true",  # so that the script becomes the server
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "ERL_EPMD_PORT": self._epmd_port,
            "ERL_AFLAGS": "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1} "
            "+S 1:1 +sbwt none +sbwtdcpu none +sbwtdio none",
            "RABBITMQ_NODENAME": f"ensue{os.getpid()}@localhost",
            "RABBITMQ_DIST_PORT": self._distribution_port,
            "RABBITMQ_CONF_ENV_FILE": home / "none",
            "RABBITMQ_CONFIG_FILE": home / "rabbitmq.conf",
            "RABBITMQ_ADVANCED_CONFIG_FILE": home / "advanced.config",
            "RABBITMQ_ENABLED_PLUGINS_FILE": home / "plugins",
            "RABBITMQ_MNESIA_BASE": home / "data",
            "RABBITMQ_LOG_BASE": home,
            "RABBITMQ_LOGS": "-",
        }
        return ["env", *(f"{name}={value}" for name, value in settings.items()), self.binaries[0]]

    def run(self, work):
        """Awaits `work(channel)`."""

        async def main():
            async with await aio_pika.connect(self.url) as connection:
                return await work(await connection.channel())

        return asyncio.run(main())

    def put(self, name, *bodies):
        async def work(channel):
            await channel.declare_queue(name, durable=True)
            messages = (aio_pika.Message(body, delivery_mode=2) for body in bodies)
            await asyncio.gather(*(channel.default_exchange.publish(m, name) for m in messages))

        self.run(work)

    def read(self, name):
        async def work(channel):
            queue = await channel.declare_queue(name, durable=True)
            while message := await queue.get(no_ack=True, fail=False):
                assert message.delivery_mode == 2
                self._read.setdefault(name, []).append(message.body)

        self.run(work)
        return list(self._read.get(name, ()))

    def delete(self, name):
        self.run(lambda channel: channel.queue_delete(name))

    def owed(self, name):
        """How many are unacknowledged, once no consumer is connected."""

        async def work(channel):
            found = (await channel.declare_queue(name, durable=True)).declaration_result
            return None if found.consumer_count else found.message_count

        return self.run(work)


class NATS(BrokerServer):
    binaries = ("nats-server",)
    url_template = f"nats://{_LOGIN}"

    def _serve_command(self):
        listen = ["-a", "127.0.0.1", "-p", str(self.port)]
        return ["nats-server", *listen, "-js", "-sd", "data", "--user", "ensue", "--pass", PASSWORD]

    @asynccontextmanager
    async def _stream(self, name):
        client = await nats.connect(f"127.0.0.1:{self.port}", user="ensue", password=PASSWORD)
        try:
            await client.jetstream().add_stream(name=name, subjects=[name])
            yield client.jetstream()
        finally:
            await client.close()

    def put(self, name, *bodies):
        async def main():
            async with self._stream(name) as jetstream:
                for body in bodies:
                    await jetstream.publish(name, body)

        asyncio.run(main())

    def read(self, name):
        async def main():
            async with self._stream(name) as jetstream:
                count = (await jetstream.stream_info(name)).state.messages
                return [(await jetstream.get_msg(name, n + 1)).data for n in range(count)]

        return asyncio.run(main())

    def delete(self, name):
        async def main():
            async with self._stream(name) as jetstream:
                await jetstream.delete_stream(name)

        asyncio.run(main())

    def owed(self, name):
        async def main():
            async with self._stream(name) as jetstream:
                (consumer,) = await jetstream.consumers_info(name)
                return consumer.num_pending + consumer.num_ack_pending

        return asyncio.run(main())


class Redis(BrokerServer):
    binaries = ("redis-server",)
    url_template = f"redis://{_LOGIN.removeprefix('ensue')}"

    def _serve_command(self):
        listen = ["--bind", "127.0.0.1", "--port", str(self.port)]
        return ["redis-server", *listen, "--appendonly", "yes", "--requirepass", PASSWORD]

    def client(self):
        return redis.Redis.from_url(self.url)

    def _is_ready(self):
        with suppress(redis.ConnectionError), self.client() as client:
            return client.ping()
        return False

    def put(self, name, *bodies):
        with self.client() as client:
            for body in bodies:
                client.xadd(name, {"event": body})

    def read(self, name):
        with self.client() as client:
            return [
                fields.get(b"__data__") or fields[b"event"] for _, fields in client.xrange(name)
            ]

    def delete(self, name):
        with self.client() as client:
            client.delete(name)

    def owed(self, name):
        with self.client() as client:
            (group,) = client.xinfo_groups(name)
            return group["pending"] + group["lag"]


BROKERS = {"rabbitmq": RabbitMQ, "nats": NATS, "redis": Redis}
