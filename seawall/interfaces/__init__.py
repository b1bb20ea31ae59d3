"""The shared parts of admin pages, the REST API and management commands."""
