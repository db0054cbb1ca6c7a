"""What happens to jobs and work-ups together: a job's completion, a canvas's hand-offs, erasure and retention."""
