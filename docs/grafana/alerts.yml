# Prometheus alert rules for aioredisq. The thresholds are starting points: set your own.
groups:
  - name: aioredisq
    rules:
      - alert: QueueStalled
        expr: >-
          max by (messaging_destination_name) (aioredisq_ready) > 0
          unless sum by (messaging_destination_name) (
            rate(messaging_client_consumed_messages_total{messaging_system="aioredisq"}[5m])
          ) > 0
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.messaging_destination_name }} has ready documents and starts none"
          description: No worker is running, or every handler is stuck. See `aioredisq stats`.

      - alert: QueueBehind
        expr: max by (messaging_destination_name) (aioredisq_oldest_ready_age_seconds) > 300
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.messaging_destination_name }} is {{ humanizeDuration $value }} behind"
          description: Add workers or concurrency, unless a limit on the queue is the cause.

      - alert: QueueLeftPaused
        expr: max by (messaging_destination_name) (aioredisq_paused) > 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.messaging_destination_name }} has been paused for an hour"
          description: Nothing is ready while it is, so no other alert sees its backlog grow.

      - alert: QueueKeysHeld
        expr: max by (messaging_destination_name) (aioredisq_held_keys) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.messaging_destination_name }} has {{ $value }} held keys"
          description: Their documents wait until the failed one is replayed, cancelled or deleted.

      - alert: QueueHasFailures
        expr: max by (messaging_destination_name) (aioredisq_depth{state="failed"}) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.messaging_destination_name }} has {{ $value }} failed documents"
          description: See `aioredisq list NAME failed`, then replay or delete them.

      - alert: QueueAttemptsFailing
        expr: >-
          sum by (messaging_destination_name) (
            rate(aioredisq_outcomes_total{outcome=~"retried|failed"}[5m])
          ) / sum by (messaging_destination_name) (rate(aioredisq_outcomes_total[5m])) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: >-
            {{ humanizePercentage $value }} of attempts fail on
            {{ $labels.messaging_destination_name }}
          description: The workers' logs have the errors.

      # `increase` cannot see what a process counted before its first scrape. `unless` does.
      - alert: QueueConsumersDying
        expr: >-
          sum by (messaging_destination_name) (
            (aioredisq_reaped_total unless aioredisq_reaped_total offset 15m)
            or increase(aioredisq_reaped_total[15m])
          ) > 0
        labels: { severity: warning }
        annotations:
          summary: "A consumer of {{ $labels.messaging_destination_name }} died or froze"
          description: >-
            Its documents run again. Look for kills, or for code that blocks the event loop.

      - alert: QueueCodecErrors
        expr: >-
          sum by (messaging_destination_name) (
            (aioredisq_codec_errors_total unless aioredisq_codec_errors_total offset 15m)
            or increase(aioredisq_codec_errors_total[15m])
          ) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.messaging_destination_name }} has values of the wrong type"
          description: A producer and a consumer disagree, or a result does not encode.

      - alert: QueueMetricsMissing
        expr: absent(aioredisq_ready)
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: No process reports any queue's depth
          description: Redis is out of reach, or `aioredisq metrics` and the workers are all down.
