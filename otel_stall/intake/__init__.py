"""Spans and runs from outside the process: files and OTLP."""
