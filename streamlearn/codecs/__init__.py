"""Kafka messages to batches and predictions to bytes, with a module for each format."""
