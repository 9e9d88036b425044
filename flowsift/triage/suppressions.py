"""Suppression rules: allowlist rules that analysts keep in the database."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from itertools import batched

import msgspec
import pyarrow as pa
import sqlalchemy as sa

from flowsift.alerts.allowlist import AllowlistRule, Domain, match_rules
from flowsift.errors import FlowsiftError
from flowsift.triage.tables import findings, suppressed_findings, suppression_rules

MAX_IDS_PER_STATEMENT = 10_000


@dataclass(frozen=True)
class Conditions:
    """A conversation must meet every condition that is not None."""

    src_network: str | None = None
    dst_network: str | None = None
    domain: str | None = None
    dst_port: int | None = None
    finding_type: str | None = None

    def build_allowlist_rule(self) -> AllowlistRule:
        if self == Conditions():
            raise FlowsiftError(
                "the rule has no condition; expected a source, destination, domain, port or type"
            )
        try:
            msgspec.convert(self.domain, Domain | None)
        except msgspec.ValidationError:
            raise FlowsiftError(f"domain is {self.domain!r}; expected a name such as example.com") from None
        fields = {
            "source": self.src_network,
            "destination": self.dst_network,
            "domain": self.domain,
            "port": self.dst_port,
            "type": self.finding_type,
        }
        try:
            return msgspec.convert(fields, AllowlistRule)
        except msgspec.ValidationError as error:
            raise FlowsiftError(f"the rule is not valid: {error}") from None


def load_allowlist_rules(connection: sa.Connection, now: datetime | None = None) -> list[AllowlistRule]:
    """Return the rules in force, oldest first. The list compares equal until a rule starts or ends."""
    query = sa.select(*suppression_rules.c[tuple(Conditions.__dataclass_fields__)]).where(_is_active(now))
    rows = connection.execute(query.order_by(suppression_rules.c.id))
    return [Conditions(*row).build_allowlist_rule() for row in rows]


def match_findings(conditions: Conditions, members: pa.Table) -> tuple[list[str], list[str]]:
    """Return the ids of the findings that the rule would hide, and of those that it would only reduce.

    `members` is the result of `FlowReader.read_members`.
    """
    is_matched = match_rules([conditions.build_allowlist_rule()], members, datetime.now(UTC).date())
    matched_ids = set(members["finding_id"].filter(is_matched).unique().to_pylist())
    remaining_ids = set(members["finding_id"].filter(~is_matched).unique().to_pylist())
    return sorted(matched_ids - remaining_ids), sorted(matched_ids & remaining_ids)


def create_rule(
    connection: sa.Connection,
    conditions: Conditions,
    *,
    reason: str,
    author: str,
    expires_at: datetime | None,
    hidden_ids: Sequence[str] = (),
) -> int:
    """Return the rule's id. `hidden_ids` leave the inbox immediately, without waiting for the detector."""
    conditions.build_allowlist_rule()  # an invalid stored rule would stop the detector
    values = {"reason": reason, "author": author, "created_at": datetime.now(UTC), "expires_at": expires_at}
    insert = suppression_rules.insert().returning(suppression_rules.c.id)
    rule_id = connection.execute(insert, asdict(conditions) | values).scalar_one()
    for finding_ids in batched(hidden_ids, MAX_IDS_PER_STATEMENT, strict=False):
        rows = sa.select(findings.c.id, sa.literal(rule_id)).where(findings.c.id.in_(finding_ids))
        connection.execute(suppressed_findings.insert().from_select(["finding_id", "rule_id"], rows))
    return rule_id


def revoke_rule(connection: sa.Connection, rule_id: int, author: str) -> None:
    """End a rule, and keep it for the record. Idempotent."""
    is_target = suppression_rules.c.id == rule_id
    if not connection.scalar(sa.select(sa.exists().where(is_target))):
        raise FlowsiftError(f"there is no suppression rule with id {rule_id}")
    update = suppression_rules.update().where(is_target, suppression_rules.c.revoked_at.is_(None))
    connection.execute(update.values(revoked_at=datetime.now(UTC), revoked_by=author))


def list_rules(connection: sa.Connection) -> list[sa.Row]:
    """Return every rule with `is_active`, newest first."""
    query = sa.select(suppression_rules, _is_active().label("is_active"))
    return list(connection.execute(query.order_by(suppression_rules.c.id.desc())))


def select_suppressed_ids() -> sa.Select:
    """A finding that the detector has updated and kept open since has traffic outside the rule."""
    finding = findings.alias("suppressed")
    is_covered = ~finding.c.is_open | (finding.c.updated_at <= suppression_rules.c.created_at)
    query = sa.select(suppressed_findings.c.finding_id).join(suppression_rules)
    return query.join(finding, finding.c.id == suppressed_findings.c.finding_id).where(
        _is_active(), is_covered
    )


def _is_active(now: datetime | None = None) -> sa.ColumnElement[bool]:
    expires_at = suppression_rules.c.expires_at
    is_unexpired = expires_at.is_(None) | (expires_at > (now or datetime.now(UTC)))
    return suppression_rules.c.revoked_at.is_(None) & is_unexpired
