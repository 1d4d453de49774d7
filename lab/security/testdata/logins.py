"""For each properties file: writes its name to a topic, reads it back, and prints the outcome."""

import sys
import time
from pathlib import Path

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition


def refusal_in(errors):
    for error in errors:
        if error.code() == KafkaError._AUTHENTICATION:
            return "login"
        # Under TLS 1.3 the alert comes after the handshake, and has no code of its own.
        if " alert " in error.str():
            return "certificate"
    return None


def send(name, config):
    """Returns a refusal or an offset. The callbacks only collect: raising from one can crash Python at its exit."""
    errors, results = [], []
    producer = Producer(config | {"error_cb": errors.append})
    deadline = time.monotonic() + 30
    producer.produce("t", name, partition=0, on_delivery=lambda error, record: results.append((error, record.offset())))
    while not results and not refusal_in(errors) and time.monotonic() < deadline:
        producer.poll(0.01)
    producer.purge()
    producer.flush()
    producer.close()
    error, offset = results[0]
    if error and not refusal_in(errors):
        raise KafkaException(error)
    return refusal_in(errors), offset


def echo(name, config):
    refusal, offset = send(name, config)
    if refusal:
        return f"refused {refusal}"
    consumer = Consumer(config | {"group.id": name, "fetch.wait.max.ms": 10})
    consumer.assign([TopicPartition("t", 0, offset)])
    value = consumer.poll(30).value().decode()
    consumer.close()
    return f"read {value}"


for path in map(Path, sys.argv[1:]):
    properties = dict(line.split("=", 1) for line in path.read_text("utf-8").splitlines())
    print(path.name, echo(path.name, properties | {"log_level": 0}))
