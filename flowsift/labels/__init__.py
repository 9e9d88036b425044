"""Label files: queues, incidents, Zeek uids and Community IDs."""
