"""The `otel-stall` program: arguments in, text out, a module a command."""
