"""The settings, and reading them from a YAML file."""
