"""A sample app on the public API. `seawall up --demo` runs it, and nothing else installs it."""
