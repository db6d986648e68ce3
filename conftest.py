"""Loads the plugin for a checkout that is not installed. An installed copy is registered only once."""

pytest_plugins = ["pytest_readiness.plugin"]
