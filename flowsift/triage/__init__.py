"""The database: findings, decisions, the outbox and the state of the detector."""
