"""The guard in each framework's own hooks: a module a framework, each with a class `StallGuard`."""
