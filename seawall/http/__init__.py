"""What the apps share about views and requests: decorator layers, routes and answers in front of Django."""
