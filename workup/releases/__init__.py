"""The catalog of releases, and the changes to it. Their adapters' files are in `db.blobs`."""
