"""Events to and from other services, over RabbitMQ, NATS, Redis Streams or Kafka."""

from ensue.integrations.brokers.broker import Broker
from ensue.integrations.brokers.intake import Unreadable
from ensue.integrations.brokers.link import BrokerError

__all__ = ["Broker", "BrokerError", "Unreadable"]
