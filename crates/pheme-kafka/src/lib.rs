//! The Kafka wire protocol, translated into calls on Pheme's broker.
