# Prometheus alert rules. Name this file under `rule_files`, and scrape /metrics with a key as the job "workup".
# Every API reports the same figures, so the rules take one value of each and add none up across instances.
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
            Read /health. If nothing answers, restart the API and read its log. If Redis does not answer, start it.
            If both are well, correct the scrape's key.

      - alert: WorkupNoReadyWorker
        expr: max(workup_ready_workers) == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: No worker has its model loaded, so jobs stay queued.
          action: Read /health and the worker's log, and run `workup doctor` on its machine.

      - alert: WorkupQueueIsOld
        expr: max(workup_queue_age_seconds) > 900
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A job has been queued for over 15 minutes.
          action: Add a worker, raise WORKUP_SLOTS, or cancel work that is not wanted. The console's Status page shows the load.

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
            For `lease`, look for a worker that was killed, ran out of memory or lost Redis. For `message`, look for a
            restart or failover of Redis.

      - alert: WorkupRefusingJobs
        expr: min(workup_accepting_jobs) == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: New work is refused, since Redis or the disk is full.
          action: The refusal names which. Raise Redis's maxmemory or free the disk, and check that the archive is reachable.

      - alert: WorkupRedisFilling
        expr: max(workup_redis_memory_bytes / (workup_redis_memory_limit_bytes > 0)) > 0.75
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Redis uses over 75% of its maxmemory. New work is refused at 90%.
          action: Raise maxmemory, or set WORKUP_DATABASE_URL so that ended jobs leave Redis. If it is set, check the archive's lag.

      - alert: WorkupDiskFilling
        expr: workup_disk_free_bytes / (workup_disk_size_bytes > 0) < 0.1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Under a tenth of the data folder's disk is free.
          action: Enlarge the disk, move backups off it, or lower WORKUP_RETENTION_DAYS.

      - alert: WorkupArchiveLagging
        expr: max(workup_archive_lag_seconds) > 300
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Ended jobs have waited over 5 minutes for the archive. They are safe in Redis until it fills.
          action: Check that the database of WORKUP_DATABASE_URL answers and has room, and read the API's log.

      - alert: WorkupErasurePending
        expr: max(workup_erasure_pending_seconds) > 300
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: Text that was erased over 5 minutes ago may still be in Redis's or the database's files.
          action: Check that the database answers and that Redis has the disk to rewrite its log, and read the API's log.

      - alert: WorkupKeysRefused
        expr: max(increase(workup_refused_keys_total[10m])) > 50
        labels: { severity: warning }
        annotations:
          summary: Over 50 requests in 10 minutes had a wrong key.
          action: Find their address in your proxy's log. Give a client of yours its current key, and block any other.
