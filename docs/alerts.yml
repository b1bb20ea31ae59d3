# Prometheus alert rules to start from. docs/reference/telemetry.md describes the metrics.
groups:
  - name: seawall
    rules:
      - alert: SeawallDown
        expr: up{job="seawall"} == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "Prometheus cannot read /metrics"}

      - alert: SeawallUnhealthy
        expr: seawall_health == 2
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "The {{ $labels.check }} check is Unhealthy"}

      - alert: SeawallWithoutRedis
        expr: seawall_redis_up == 0
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "Redis does not answer, so the alerts that use counters are blind"}

      - alert: SeawallGaugesMissing
        expr: seawall_panel_up == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The {{ $labels.panel }} cannot be read, so their alerts are blind"}

      - alert: SeawallProcessMissing
        expr: seawall_processes == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "No {{ $labels.role }} is running"}

      - alert: SeawallRequestsFailing
        expr: >
          sum(rate(seawall_inbound_answered_total{status=~"5.."}[5m]))
          / sum(rate(seawall_inbound_answered_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "{{ $value | humanizePercentage }} of requests end in a 5xx status"}

      - alert: SeawallShedding
        expr: sum(rate(seawall_inbound_refused_total{code="overloaded"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "The server has no room for some requests"}

      - alert: SeawallOverloaded
        expr: max_over_time(seawall_overload_permits[1m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The {{ $labels.kind }} {{ $labels.name }} is past its capacity"}

      # A share of the time, so that a circuit that keeps closing and opening again fires too.
      - alert: SeawallCircuitOpen
        expr: avg_over_time(seawall_circuit_open[5m]) > 0.5
        labels: {severity: critical}
        annotations: {summary: "The circuit of {{ $labels.upstream }} is open"}

      # Calls to customers' webhook endpoints are left out.
      - alert: SeawallUpstreamSlow
        expr: >
          histogram_quantile(0.95, rate(seawall_outbound_attempted_seconds_bucket{upstream!="(webhooks)"}[5m])) > 2.5
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "The p95 of {{ $labels.upstream }} is {{ $value | humanizeDuration }}"}

      - alert: SeawallQueueLate
        expr: seawall_queue_oldest_due_seconds > 300 unless seawall_queue_paused == 1
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "Jobs wait for a worker in the queue {{ $labels.queue }}"}

      - alert: SeawallJobsFailed
        expr: seawall_queue_jobs{state="failed"} > 0
        labels: {severity: warning}
        annotations: {summary: "Failed jobs in the queue {{ $labels.queue }}: {{ $value }}"}

      - alert: SeawallSchedulesStuck
        expr: seawall_schedules_broken > 0 or seawall_schedules_overdue_seconds > 120
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "A schedule is broken or overdue"}

      - alert: SeawallDeliveriesUnknown
        expr: seawall_deliveries{state="unknown"} > 0
        labels: {severity: critical}
        annotations: {summary: "Deliveries to {{ $labels.upstream }} for a person to settle: {{ $value }}"}

      # A failed delivery is kept, so this fires until somebody replays or cancels it.
      - alert: SeawallDeliveriesFailed
        expr: seawall_deliveries{state="failed"} > 0
        labels: {severity: warning}
        annotations: {summary: "Failed deliveries to {{ $labels.upstream }}, to replay or cancel: {{ $value }}"}

      - alert: SeawallDeliveriesNotMoving
        expr: seawall_deliveries_stalled == 1
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "Deliveries to {{ $labels.upstream }} are due, and no sender attempts them"}

      - alert: SeawallDeliveriesLate
        expr: seawall_deliveries_oldest_pending_seconds > 900 unless seawall_deliveries_paused == 1
        labels: {severity: warning}
        annotations: {summary: "Deliveries to {{ $labels.upstream }} are not getting through"}

      # Over a time, so that a backlog that keeps draining a little and filling again fires steadily.
      - alert: SeawallBacklogFull
        expr: max_over_time(seawall_deliveries_backlog_full[5m]) == 1
        labels: {severity: critical}
        annotations: {summary: "Writes to {{ $labels.upstream }} are refused, because its backlog is full"}

      # Refusals must outnumber the good requests, so that a scanner among them does not fire this.
      - alert: SeawallWebhookSourceFailing
        expr: >
          sum by (source) (increase(seawall_webhooks_refused_total[30m])) >= 3
          unless sum by (source) (increase(seawall_webhooks_received_total[30m]))
          >= sum by (source) (increase(seawall_webhooks_refused_total[30m]))
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Most webhooks from {{ $labels.source }} are refused. Its secret may be wrong"}

      - alert: SeawallWebhookMessagesLate
        expr: seawall_webhooks_oldest_due_seconds > 300
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "Messages to webhook endpoints are due, and wait for a worker"}

      - alert: SeawallWebhookEndpointsUnreadable
        expr: seawall_webhooks_unreadable_endpoints > 0
        labels: {severity: critical}
        annotations: {summary: "Endpoints cannot be decrypted. Put the former key in SECRET_KEY_FALLBACKS"}
