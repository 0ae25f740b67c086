"""A real mosquitto on loopback, and a client to talk to the agent through it."""

import json
import os
import pwd
import queue
import select
import shutil
import socket
import subprocess
import threading

import pytest
from paho.mqtt import client as paho

from support.agent import wait_until

MOSQUITTO = shutil.which("mosquitto", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
needs_broker = pytest.mark.skipif(
    not MOSQUITTO and "CI" not in os.environ, reason="mosquitto is not installed"
)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Broker:
    """Open to anyone on `port`. More listeners can be added to `settings` before it starts."""

    def __init__(self, folder):
        self.folder, self.port, self.process = folder, free_port(), None
        self.settings = [f"user {pwd.getpwuid(os.getuid()).pw_name}", "per_listener_settings true"]
        self.settings += ["set_tcp_nodelay true", f"listener {self.port} 127.0.0.1", "allow_anonymous true"]

    def start(self):
        (self.folder / "mosquitto.conf").write_text("\n".join(self.settings) + "\n")
        self.process = subprocess.Popen(
            [MOSQUITTO, "-c", self.folder / "mosquitto.conf"], stderr=subprocess.DEVNULL
        )
        wait_until(lambda: listens(self.port))
        return self

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.wait()


class Peer:
    """Another program on the robot. While it waits, it pumps `agent`, a transport in this process."""

    def __init__(self, broker):
        self.agent = None
        self.received = {"edgepc/out": queue.SimpleQueue(), "edgepc/status": queue.SimpleQueue()}
        self.client, subscribed = (
            paho.Client(paho.CallbackAPIVersion.VERSION2, reconnect_on_failure=False),
            threading.Event(),
        )
        self.client.on_message = lambda _client, _data, message: self.received[message.topic].put(
            message.payload
        )
        self.client.on_subscribe = lambda *_: subscribed.set()
        self.client.connect("127.0.0.1", broker.port)
        self.client.subscribe([(topic, 1) for topic in self.received])
        self.client.loop_start()
        assert subscribed.wait(60)

    def publish(self, topic, message, retain=False):
        payload = message if isinstance(message, str) else json.dumps(message)
        self.client.publish(topic, payload, qos=1, retain=retain).wait_for_publish(60)

    def _next(self, topic):
        def arrived():
            if self.agent and select.select([self.agent], [], [], 0)[0]:
                self.agent.pump()
            return not self.received[topic].empty()

        wait_until(arrived)
        return self.received[topic].get().decode()

    def reply(self):
        return json.loads(self._next("edgepc/out"))

    def ask(self, message, topic=None, retain=False):
        self.publish(topic or ("edgepc/control" if "op" in message else "edgepc/in"), message, retain)
        return self.reply()

    def expect(self, status):
        while self._next("edgepc/status") != status:
            pass

    def close(self):
        self.client.disconnect()
        self.client.loop_stop()
