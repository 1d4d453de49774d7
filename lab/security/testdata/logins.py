"""For each properties file: writes its name to a topic, reads it back, and prints the outcome."""

import sys
import time
from pathlib import Path

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition


class Refused(Exception):
    pass


def raise_refusal(error):
    if error.code() == KafkaError._AUTHENTICATION:
        raise Refused("login")
    # Under TLS 1.3 the alert comes after the handshake, and has no code of its own.
    if " alert " in error.str():
        raise Refused("certificate")


def echo(name, config):
    config |= {"error_cb": raise_refusal, "log_level": 0}
    producer, results = Producer(config), []
    deadline = time.monotonic() + 30
    producer.produce("t", name, partition=0, on_delivery=lambda error, record: results.append((error, record)))
    while not results and time.monotonic() < deadline:
        producer.poll(0.01)
    error, record = results[0]
    if error:
        raise KafkaException(error)
    consumer = Consumer(config | {"group.id": name, "fetch.wait.max.ms": 10})
    consumer.assign([TopicPartition("t", 0, record.offset())])
    value = consumer.poll(30).value().decode()
    consumer.close()
    return value


for path in map(Path, sys.argv[1:]):
    try:
        print(path.name, "read", echo(path.name, dict(line.split("=", 1) for line in path.read_text("utf-8").splitlines())))
    except Refused as refusal:
        print(path.name, "refused", refusal)
