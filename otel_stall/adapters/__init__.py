"""The guard inside each framework's own hooks, a module a framework."""
