# Prometheus alert rules. Name this file under `rule_files`, and scrape /metrics with a key as the job "workup".
# Every API instance reports the same totals, so the rules use max or min across instances, and never a sum.
groups:
  - name: workup
    rules:
      - alert: WorkupApiDown
        expr: up{job="workup"} == 0 or absent(up{job="workup"})
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: Prometheus cannot read the API's metrics, so no other alert can fire.
          action: >-
            Read /health. If nothing answers, restart the API and read its log. If the database does not answer,
            start it. If both are well, correct the scrape's key.

      - alert: WorkupNoReadyWorker
        expr: max(workup_ready_workers) == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: No worker can run the default release, or Redis does not answer, so jobs stay queued.
          action: Read /ready and the worker's log, and run `workup doctor` on its machine.

      - alert: WorkupQueueIsOld
        expr: max(workup_queue_age_seconds) > 900
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A job has been queued for over 15 minutes.
          action: Add a worker, raise WORKUP_SLOTS, or cancel work that is not wanted. The console's Status page shows the load.

      - alert: WorkupReviewQueueIsOld
        expr: max(workup_review_queue_age_seconds) > 86400
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A work-up has waited for a reviewer for over a day.
          action: Ask a reviewer to open the console's Review page, which lists the oldest first. Cancel what is not wanted.

      - alert: WorkupReviewQueueIsLong
        expr: max(workup_review_queue_depth) > 100
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Over 100 work-ups wait for a reviewer.
          action: >-
            Look for a batch that ran without --skip-review, and for a new release that holds more cases. Otherwise
            add reviewers.

      - alert: WorkupJobsFailing
        expr: |
          sum(max by (stage) (increase(workup_jobs_total{status="failed"}[15m]))) >= 5
          and
          sum(max by (stage) (increase(workup_jobs_total{status="failed"}[15m])))
            > 0.1 * sum(max by (stage, status) (increase(workup_jobs_total{status!="cancelled"}[15m])))
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Over a tenth of the jobs of the last 15 minutes failed.
          action: Find the commonest code in workup_failures_total, and read the message of a job that has it.

      - alert: WorkupJobsRescued
        expr: max by (cause) (increase(workup_rescues_total[15m])) > 0
        labels: { severity: warning }
        annotations:
          summary: Jobs were sent again, after a lapsed lease or a lost message.
          action: >-
            For `lease`, look for a worker that was killed, ran out of memory or lost the database. For `message`, look
            for a restart or failover of Redis.

      - alert: WorkupRefusingJobs
        expr: min(workup_accepting_jobs) == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: New work is refused, since Redis or the disk is full.
          action: The refusal names which. Raise Redis's maxmemory or free the disk.

      - alert: WorkupRedisFilling
        expr: max(workup_redis_memory_bytes / (workup_redis_memory_limit_bytes > 0)) > 0.75
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Redis uses over 75% of its maxmemory. New work is refused at 90%.
          action: Raise maxmemory. Workup keeps little in Redis, so look for large results or queues of your own Celery tasks.

      - alert: WorkupDiskFilling
        expr: workup_disk_free_bytes / (workup_disk_size_bytes > 0) < 0.1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Under a tenth is free on the disk of SQLite's file, or else of the data folder. PostgreSQL's disk is not watched.
          action: Enlarge the disk, move backups off it, or lower WORKUP_RETENTION_DAYS.

      - alert: WorkupErasurePending
        expr: max(workup_erasure_pending_seconds) > 300
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: The data key of text that was erased over 5 minutes ago may still be in the database's files.
          action: Look for a long transaction, such as a backup, and for a full disk. Then read the API's log.

      - alert: WorkupKeysRefused
        expr: max(increase(workup_refused_keys_total[10m])) > 50
        labels: { severity: warning }
        annotations:
          summary: Over 50 requests in 10 minutes had a wrong key.
          action: Find their address in your proxy's log. Give a client of yours its current key, and block any other.
