"""Cron expressions: `dialects` parses one, `pattern` finds its wall-clock times, `zones` gives UTC."""
