from relay.admin import backlogs, deliveries, endpoints, webhooks

__all__ = ["backlogs", "deliveries", "endpoints", "webhooks"]
