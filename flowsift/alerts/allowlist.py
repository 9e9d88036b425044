"""Rules for traffic that raises no alert and no finding, and the TOML file that holds them."""

import logging
import threading
from collections.abc import Iterable, Sequence
from datetime import UTC, date, datetime
from ipaddress import ip_network
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np
import pyarrow as pa
lazy import pyarrow.compute as pc

from flowsift.errors import FlowsiftError
from flowsift.runtime.text import escape_control_characters
from flowsift.schema.cidr import encode_addresses, match_networks
from flowsift.schema.finding_types import FindingType

logger = logging.getLogger(__name__)

Port = Annotated[int, msgspec.Meta(ge=0, le=65535)]
Domain = Annotated[str, msgspec.Meta(pattern=r"^(\*\.)?([\w-]+\.)*[\w-]+\.?$")]


def _to_list[T](value: T | list[T]) -> list[T]:
    return value if isinstance(value, list) else [value]


class AllowlistRule(msgspec.Struct, forbid_unknown_fields=True, dict=True):
    """Matches traffic that meets every condition given. A list means any of its entries."""

    source: str | list[str] | None = None
    destination: str | list[str] | None = None
    port: Port | list[Port] | None = None
    label: str | list[str] | None = msgspec.field(default=None, name="class")
    domain: Domain | list[Domain] | None = None  # with its subdomains
    finding_type: FindingType | list[FindingType] | None = msgspec.field(default=None, name="type")
    until: date | None = None
    note: str = ""

    def __post_init__(self) -> None:
        conditions = (self.source, self.destination, self.port, self.label, self.domain, self.finding_type)
        if all(condition is None for condition in conditions):
            raise ValueError(
                "a rule without a source, destination, port, class, domain or type would allow everything"
            )
        self.networks_by_column = {
            column: list(map(ip_network, _to_list(networks)))
            for column, networks in (("src_ip", self.source), ("dst_ip", self.destination))
            if networks is not None
        }


def match_rules(rules: Iterable[AllowlistRule], rows: pa.Table, today: date) -> np.ndarray:
    """Return a mask of the `rows` that an unexpired rule matches.

    `rows` has src_ip, dst_ip, dst_port and predicted_class. The conversations of findings also have
    finding_type and domains; a rule that names a type or domain matches nothing else.
    """
    is_allowed = np.zeros(len(rows), bool)
    addresses: dict[str, np.ndarray] = {}
    for rule in rules:
        is_for_findings = rule.domain is not None or rule.finding_type is not None
        if (rule.until and rule.until < today) or (
            is_for_findings and "finding_type" not in rows.column_names
        ):
            continue
        matches = np.ones(len(rows), bool)
        for column, networks in rule.networks_by_column.items():
            if column not in addresses:
                addresses[column] = encode_addresses(rows[column])
            matches &= match_networks(addresses[column], networks) >= 0
        if rule.port is not None:
            matches &= np.isin(rows["dst_port"].to_numpy(), rule.port)
        if rule.label is not None:
            matches &= _match_names(rows["predicted_class"], rule.label)
        if rule.finding_type is not None:
            matches &= _match_names(rows["finding_type"], rule.finding_type)
        if rule.domain is not None:
            matches &= _match_domains(rows["domains"], _to_list(rule.domain))
        is_allowed |= matches
    return is_allowed


def match_conversations(rules: Iterable[AllowlistRule], rows: pa.Table) -> np.ndarray:
    """`match_rules` for detection. A class silences only the model's findings, not a behaviour."""
    classes = pc.if_else(pc.equal(rows["finding_type"], "model"), rows["predicted_class"], None)
    rows = rows.drop_columns("predicted_class").append_column("predicted_class", classes)
    return match_rules(rules, rows, datetime.now(UTC).date())


def _match_names(column: pa.ChunkedArray, names: Sequence[str]) -> np.ndarray:
    names = [names] if isinstance(names, str) else names
    return pc.is_in(pc.utf8_lower(column), pa.array(map(str.lower, names), pa.string())).to_numpy()


def _match_domains(domain_lists: pa.ChunkedArray, allowed_domains: Sequence[str]) -> np.ndarray:
    """Every name of a conversation must be allowed, because a shared address may serve others too."""
    suffixes = tuple(f".{domain.lower().removeprefix('*.').rstrip('.')}" for domain in allowed_domains)
    return np.array(
        [
            bool(domains) and all(f".{domain.lower()}".endswith(suffixes) for domain in domains)
            for domains in domain_lists.to_pylist()
        ],
        bool,
    )


class _AllowlistFile(msgspec.Struct, forbid_unknown_fields=True):
    allow: list[AllowlistRule] = []


class FixedAllowlist:
    def __init__(self, rules: list[AllowlistRule]) -> None:
        self._rules = rules

    def __reduce__(self) -> tuple[type, tuple[list[AllowlistRule]]]:
        """Pickle the current rules, so that cluster workers need no access to a file."""
        return FixedAllowlist, (self.get_rules(),)

    def get_rules(self) -> list[AllowlistRule]:
        return self._rules

    def match_rows(
        self, connections: pa.Table, labels: np.ndarray, classes: Sequence[str], today: date
    ) -> np.ndarray:
        """Return a mask of the allowed flows. `labels` are indices into `classes`."""
        rows = connections.append_column("predicted_class", pa.array(classes, pa.string()).take(labels))
        return match_rules(self.get_rules(), rows, today)


class Allowlist(FixedAllowlist):
    """Reloads its file when it changes. An invalid edit leaves the last valid rules in force."""

    def __init__(self, path: Path) -> None:
        super().__init__([])
        self.path = path
        self._lock = threading.Lock()
        self._content: bytes | None = None
        self._last_error = ""
        self._load_rules()

    def _load_rules(self) -> None:
        try:
            # Comparing contents detects edits that keep the file's modification time and size.
            content = self.path.read_bytes()
            if content != self._content:
                self._rules = msgspec.toml.decode(content.decode("utf-8-sig"), type=_AllowlistFile).allow
                self._content = content
        except (OSError, ValueError, RecursionError, msgspec.MsgspecError) as error:
            raise FlowsiftError(f"Cannot use the allowlist {self.path}: {error}") from error

    def get_rules(self) -> list[AllowlistRule]:
        with self._lock:
            try:
                self._load_rules()
                self._last_error = ""
            except FlowsiftError as error:
                if str(error) != self._last_error:
                    logger.error("%s. The last valid rules stay in force.", escape_control_characters(error))
                self._last_error = str(error)
            return self._rules
