"""The kit for admin pages, the REST API and management commands. The kernel never imports it."""
