"""The ASGI and WSGI applications that stand between the web server and Django."""
