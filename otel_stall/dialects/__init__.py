"""What the spans of each instrumentation mean. The same code reads live spans and stored ones."""
