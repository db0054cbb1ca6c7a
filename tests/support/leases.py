"""Moves the deadlines that are stored in a site's database, so that no test waits for a lease to expire.

A real process reads the database's clock, which a test cannot replace. Moving a deadline has the same effect.
"""

from tests.support.site import wait_until
from workup.broker.reconciler import Reconciler
from workup.jobs import records


def reconcile(site):
    """Does at once what the site's own reconcilers would do within seconds."""
    # A process rescues no job during its first half lease, as after an outage.
    site.db.last_outage = float("-inf")
    reconciler = Reconciler(site.db, site.broker)
    # A message counts as lost when it is missing in two sweeps.
    reconciler.sweep()
    reconciler.sweep()


def expire_leases(site, worker):
    """As if a lease had passed since this worker's process was killed or paused. Its jobs are rescued."""
    with site.db.write() as tx:
        values = {"name": f"workup-{worker.pid}@%", "now": tx.now}
        tx.run("UPDATE wu_jobs SET lease_until = :now WHERE status = 'running' AND worker LIKE :name", **values)
        tx.run("UPDATE wu_workers SET until = :now WHERE name LIKE :name", **values)
    expire_handoffs(site)


def expire_handoffs(site):
    """As if a lease had passed since each ended canvas job last tried to send its next task. It is sent again."""
    with site.db.write() as tx:
        tx.run("UPDATE wu_handoffs SET ended = 0, locked_until = 0 WHERE ended IS NOT NULL")
    reconcile(site)


def wait_for_renewal(site, job):
    """Returns once the job's worker has extended its lease, which it does five times in each lease."""
    before = site.query(records.get, job["id"]).lease_until
    wait_until(lambda: site.query(records.get, job["id"]).lease_until > before)
