"""The parts of HTTP messages as they cross the relay: targets, headers, bodies and the URLs in them."""
