"""A paho client with the configuration's credentials and certificates, and the id that the broker knows."""

from __future__ import annotations

import hashlib
import logging
import os
import socket
import ssl
from pathlib import Path
from typing import Any, NamedTuple

from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion

from edgepc_device.agent.mqtt_config import MqttConfig
from edgepc_device.storage.files import write_atomically

log = logging.getLogger(__name__)

VERSIONS = {"5": MQTTProtocolVersion.MQTTv5, "3.1.1": MQTTProtocolVersion.MQTTv311}
SEED_FILE = "mqtt-session"  # in the state folder
ID_BYTES = 8  # With "edgepc" that makes 22 letters and digits, and every broker must take 23.
# OpenSSL's codes for what only its strict check refuses, such as 92, a CA without the extension keyUsage.
STRICT_FAULTS = range(80, 95)
STRICT_ADVICE = (
    "Since 3.13, Python holds certificates to RFC 5280, which those made as in mosquitto-tls(7) do not meet. "
    "Issue the CA's certificate again, with the same key and subject: openssl req -new -x509 -days 3650 "
    "-key ca.key -out ca.crt -addext keyUsage=critical,keyCertSign,cRLSign. "
    "If an extension is still missing, sign the broker's certificate again with it"
)


class Identity(NamedTuple):
    client_id: str
    lasting: bool  # whether the next start will have it too, and so go on with the same session
    used_before: bool = False  # whether an earlier start is known to have had it


def identify(config: MqttConfig, state: Path | None) -> Identity:
    """An id that stays as long as the state folder, and that no other agent has."""
    if config.client_id:
        return Identity(config.client_id, lasting=True)
    if state is None:
        return Identity(_random_id(), lasting=False)
    path = state / SEED_FILE
    used_before = path.exists()
    try:
        if not used_before:
            state.mkdir(parents=True, exist_ok=True)
            write_atomically(path, _random_id().encode())
        seed = path.read_bytes()
    except OSError as error:
        log.warning(
            "cannot use %s (%s), so the broker will keep nothing for the next start", path, error.strerror
        )
        return Identity(_random_id(), lasting=False)
    # A copy of the folder gets another id. So does a new prefix, which needs other subscriptions.
    owner = b"\0".join([seed, bytes(state.resolve()), config.topic("").encode()])
    return Identity("edgepc" + hashlib.blake2b(owner, digest_size=ID_BYTES).hexdigest(), True, used_before)


def _random_id() -> str:
    return "edgepc" + os.urandom(ID_BYTES).hex()


def make_client(config: MqttConfig, identity: Identity | None = None, version: str = "5") -> paho.Client:
    """A client that is not connected. This reads the password and the certificates."""
    reconnects = identity is None  # The agent has an identity, and makes a new client for each connection.
    identity = identity or Identity(_random_id(), lasting=False)
    client = paho.Client(
        CallbackAPIVersion.VERSION2,
        identity.client_id,
        # A session of MQTT 3.1.1 never expires, so one that nobody will come back to must not be kept.
        clean_session=None if version == "5" else not identity.lasting,
        protocol=VERSIONS[version],
        reconnect_on_failure=reconnects,
    )
    username, password = config.credentials()
    if password is not None and not username:
        raise ValueError("there is an MQTT password but no user: set mqtt.username or EDGEPC_MQTT_USERNAME")
    client.username_pw_set(username, password)
    if config.tls:
        client.tls_set_context(_tls_context(config))
    client.on_socket_open = _send_without_delay
    return client


def _tls_context(config: MqttConfig) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=config.ca_file)
        if config.cert_file:  # An empty password, so that an encrypted key fails and does not prompt.
            context.load_cert_chain(config.cert_file, config.key_file, password="")
    except OSError as error:
        files = ", ".join(str(file) for file in (config.ca_file, config.cert_file, config.key_file) if file)
        raise ValueError(f"cannot load {files} as unencrypted PEM files: {error}") from None
    return context


def _send_without_delay(_client: paho.Client, _data: Any, connection: Any) -> None:
    """Otherwise a reply waits some 40 ms for TCP to acknowledge the packet before it."""
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def explain(error: Exception) -> str:
    """Why a connection failed, with the way out where that is not plain."""
    if isinstance(error, ssl.SSLCertVerificationError) and error.verify_code in STRICT_FAULTS:
        return f"{error}. {STRICT_ADVICE}"
    return str(error)
