"""Writing simulated signals as a robot would: ROS 1 bags, ROS 2 bags and ULogs. No ROS is needed."""

from __future__ import annotations

import heapq
import struct
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from rosbags import rosbag1, rosbag2
from rosbags.interfaces import Nodetype
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

BAG_KINDS = ("ros1", "sqlite", "mcap")

_NANOSECONDS = 10**9  # in a second
_ARRAY_TYPES = {"byte": "uint8", "char": "uint8"}  # where numpy has another name


@dataclass(frozen=True)
class Topic:
    """The messages of one topic. A field that is not given is zero or empty."""

    name: str
    type: str  # such as "sensor_msgs/msg/Imu"
    times: ArrayLike  # seconds: the stamps, if the type has any
    fields: Mapping[str, Any] = field(default_factory=dict)  # "angular_velocity.x": a value for each time
    delay: ArrayLike = 0.0  # seconds from each time until the recorder gets the message
    definition: str | None = None  # of a custom type, as in its .msg file


def write_bag(path: Path, topics: Sequence[Topic], kind: str = "ros1", compressed: bool = False) -> Path:
    """A ROS 1 bag is a file whose name ends in .bag. A ROS 2 bag, "sqlite" or "mcap", is a folder."""
    store = get_typestore(Stores.ROS1_NOETIC if kind == "ros1" else Stores.ROS2_HUMBLE)
    for topic in topics:
        if topic.definition:
            store.register(get_types_from_msg(topic.definition, topic.type))
    serialise = store.serialize_ros1 if kind == "ros1" else store.serialize_cdr
    with _writer(path, kind, compressed) as writer:
        connections = {
            topic.name: writer.add_connection(topic.name, topic.type, typestore=store) for topic in topics
        }
        streams = [_messages(store, topic) for topic in topics]
        for received, topic, message in heapq.merge(*streams, key=lambda item: item[0]):
            writer.write(connections[topic.name], received, serialise(message, topic.type))
    return path


def _writer(path: Path, kind: str, compressed: bool) -> Any:
    if kind == "ros1":
        first = rosbag1.Writer(path)
        if compressed:
            first.set_compression(first.CompressionFormat.LZ4)
        return first
    plugin = {"sqlite": rosbag2.StoragePlugin.SQLITE3, "mcap": rosbag2.StoragePlugin.MCAP}[kind]
    second = rosbag2.Writer(path, version=9, storage_plugin=plugin)
    if compressed:
        mode = rosbag2.CompressionMode.STORAGE if kind == "mcap" else rosbag2.CompressionMode.FILE
        second.set_compression(mode, rosbag2.CompressionFormat.ZSTD)
    return second


def _messages(store: Typestore, topic: Topic) -> Iterator[tuple[int, Topic, Any]]:
    """One message object, filled in anew for each time, in the order of receipt."""
    message = _blank(store, (Nodetype.NAME, topic.type))
    stamp = getattr(getattr(message, "header", message), "stamp", None)
    times = _in_nanoseconds(topic.times)
    received = times + _in_nanoseconds(topic.delay)
    setters = []
    for name, values in topic.fields.items():
        *parents, attribute = name.split(".")
        owner = message
        for parent in parents:
            owner = getattr(owner, parent)
        setters.append((owner, attribute, list(values)))
    for row in np.argsort(received, kind="stable").tolist():
        if stamp is not None:
            stamp.sec, stamp.nanosec = divmod(int(times[row]), _NANOSECONDS)
        for owner, attribute, values in setters:
            setattr(owner, attribute, values[row])
        yield int(received[row]), topic, message


def _in_nanoseconds(seconds: ArrayLike) -> Any:
    """Rounded to microseconds, which is all that a float holds of a date."""
    return np.round(np.asarray(seconds) * 1e6).astype(np.int64) * 1000


def _blank(store: Typestore, description: Any) -> Any:
    kind, detail = description
    if kind == Nodetype.BASE:
        return "" if detail[0] == "string" else 0
    if kind == Nodetype.NAME:
        _, members = store.fielddefs[detail]
        return store.types[detail](*(_blank(store, member) for _, member in members))
    element, length = detail
    length = length if kind == Nodetype.ARRAY else 0
    element_kind, element_detail = element
    if element_kind == Nodetype.BASE and element_detail[0] != "string":
        return np.zeros(length, _ARRAY_TYPES.get(element_detail[0], element_detail[0]))
    return [_blank(store, element) for _ in range(length)]


def write_ulog(path: Path, topics: Sequence[Topic]) -> Path:
    """Each topic's `type` is its name in the file: a second topic of one type is its next instance.

    Fields are doubles, or arrays of them where the values are a matrix.
    """

    def record(kind: bytes, content: bytes) -> bytes:
        return struct.pack("<H", len(content)) + kind + content

    formats = {}
    subscriptions = []
    samples = []
    for number, topic in enumerate(topics):
        columns = {name: np.asarray(values, "<f8") for name, values in topic.fields.items()}
        members = [
            f"double[{values.shape[1]}] {name};" if values.ndim > 1 else f"double {name};"
            for name, values in columns.items()
        ]
        formats[topic.type] = record(b"F", f"{topic.type}:uint64_t timestamp;{''.join(members)}".encode())
        instance = sum(other.type == topic.type for other in topics[:number])
        subscriptions.append(record(b"A", struct.pack("<BH", instance, number) + topic.type.encode()))
        microseconds = _in_nanoseconds(topic.times) // 1000
        for time, row in zip(microseconds.tolist(), np.column_stack(list(columns.values())), strict=True):
            samples.append((time, record(b"D", struct.pack("<HQ", number, time) + row.tobytes())))
    samples.sort(key=lambda sample: sample[0])
    header = b"ULog\x01\x12\x35" + struct.pack("<BQ", 1, 0)  # the format's version, and when logging began
    path.write_bytes(b"".join([header, *formats.values(), *subscriptions, *(data for _, data in samples)]))
    return path
