"""Classify the text of a label. Flow files, label files and the label prompt all use these rules."""

import re
from difflib import get_close_matches
from functools import lru_cache

import click

from flowsift.schema.column_index import normalize_column_name
from flowsift.schema.parsing import cell_to_string

BENIGN = "benign"
ATTACK = "attack"  # an attack of unspecified type
UNLABELLED = ""

# Words are compared by `normalize_column_name`, which removes case, spaces and punctuation.
BENIGN_WORDS = """benign normal legit legitimate clean good ok okay harmless safe fine innocent innocuous
    trusted expected authorized authorised approved allow allowed permit permitted
    whitelist whitelisted allowlist allowlisted safelisted knowngood
    fp falsepositive falsepos falsealarm falsealert""".split()
ATTACK_WORDS = """attack malicious anomaly anomalous abnormal bad suspicious evil threat
    tp truepositive truepos fn falsenegative""".split()
PLACEHOLDERS = """background unknown unlabeled unlabelled unclassified uncategorized uncategorised
    undetermined undecided undefined unassigned unreviewed unchecked unset unspecified
    unsure uncertain unclear inconclusive maybe dontknow donotknow idontknow idk dunno noidea cantsay canttell
    skip skipped ignore ignored todo tbd tba tbc wip later pending open new inprogress
    review toreview inreview underreview needreview needsreview check tocheck investigate investigating
    label nolabel needlabel needslabel needmanuallabel needsmanuallabel tolabel
    notlabeled notlabelled notsure notset notknown notreviewed notchecked notapplicable notavailable
    na nan nat null nil empty blank missing nodata novalue placeholder""".split()
# A phrase is a placeholder if it has one of the first words, and only words of both sets.
STATUS_WORDS = frozenset(
    """todo tbd wip pending awaiting need needs requires unknown unlabeled unlabelled unclassified unreviewed
    unsure undecided later""".split()
)
FILLER_WORDS = frozenset(
    """to be for of more further manual manually still yet data info label labels labeling labelling review
    reviewed check checking investigate investigation analysis analyst triage verification verify""".split()
)
NEGATED_ATTACK = re.compile(
    r"(no|non|not|nothing|isnt|isnot)(an?)?"
    r"(attack|malicious|malware|anomaly|anomalous|bad|suspicious|threat|intrusion|incident|issue|harmful)s?"
)
NEGATED_BENIGN = re.compile(
    r"(ab|a|il|un|non|not)(benign|normal|legit|legitimate|ok|safe|clean|harmless|allowed|whitelisted"
    r"|expected|trusted|authori[sz]ed|a?fp|a?falsepositive)(traffic)?"
)
CLASS_BY_KEY = frozendict(
    dict.fromkeys([*BENIGN_WORDS, "0", "false", "no", "negative", "tn", "truenegative"], BENIGN)
    | dict.fromkeys([*ATTACK_WORDS, "1", "true", "yes", "y", "positive"], ATTACK)
    | dict.fromkeys(["", *PLACEHOLDERS], UNLABELLED)
)
NON_LABEL = re.compile(
    r"-1|[<(\[]none[>)\]]"
    r"|#[\w/ ¡¿]+[!?]|#n/?[adv]|err:\d+|=.*"  # spreadsheet errors, in any language, and formulas
    r"|([0-9a-f]{2}[:-]){5}[0-9a-f]{2}|([0-9a-f]{4}\.){2}[0-9a-f]{4}"  # MAC addresses
    r"|\d{1,3}(\.\d{1,3}){3}|[0-9a-f]{0,4}(:[0-9a-f]{0,4}){2,7}"  # IP addresses
    r"|1:[\w+/]{27}=|\d{4}-\d\d-\d\d([t ][\d:.+z-]+)?"  # Community IDs and timestamps
)
ARGUS_LABEL = re.compile(r"(?=flow=|from-|to-|background-)(?:flow=)?(from-|to-)?(background|normal|botnet)\b")

# These may mean benign, so they cannot name an attack.
AMBIGUOUS_KEYS = frozenset("b n f ben norm none nothing noise regular usual baseline".split())
BENIGN_REMARK_WORDS = frozenset(
    "benign normal fp ok legit legitimate harmless whitelisted allowlisted".split()
)
MISSPELLING_TARGETS = "benign normal legitimate harmless falsepositive whitelisted nonmalicious".split()
MAX_NAME_LENGTH = 64


@lru_cache(maxsize=4096)
def normalize_label(label: str) -> str:
    """Return BENIGN, UNLABELLED, ATTACK, or the attack's name in lower case with hyphens."""
    text = clean_label(label)
    if NON_LABEL.fullmatch(text):
        return UNLABELLED
    if argus := ARGUS_LABEL.match(text):
        # In CTU's labels, "To-" marks flows from unidentified hosts, which can be of either class.
        if argus[1] == "to-" or argus[2] == "background":
            return UNLABELLED
        return BENIGN if argus[2] == "normal" else argus[2]
    key = re.sub("(?<=.)(traffic|flows?|activity)$", "", normalize_column_name(text))
    if key in CLASS_BY_KEY:
        return CLASS_BY_KEY[key]
    if NEGATED_ATTACK.fullmatch(key):
        return BENIGN
    name = re.sub(r"[^\w&]+", "-", text).strip("-")[:MAX_NAME_LENGTH]
    words = set(re.split(r"[\W_]+", name)) - FILLER_WORDS
    if words and words <= STATUS_WORDS:
        return UNLABELLED
    is_placeholder = get_close_matches(key[:MAX_NAME_LENGTH], ["unknown", "unlabeled"], cutoff=0.85)
    return UNLABELLED if is_placeholder else name


def clean_label(label: str) -> str:
    """Lower-case `label`, without terminal styles or the decimals that a spreadsheet adds to integers."""
    return re.sub(r"^(-?\d+)[.,]0*$", r"\1", cell_to_string(click.unstyle(label))).lower()


@lru_cache(maxsize=4096)
def is_ambiguous_label(label: str) -> bool:
    """Whether `label` would name an attack although it may mean benign."""
    name = normalize_label(label)
    key, words = normalize_column_name(name), re.split(r"[\W_]+", name)
    if name in (BENIGN, ATTACK, UNLABELLED) or NEGATED_BENIGN.fullmatch(key):
        return False
    return bool(
        key in AMBIGUOUS_KEYS
        or BENIGN_REMARK_WORDS.intersection(words)
        or "not" in words
        # Longer names, such as non-standard-port, describe an attack.
        or (words[0] in ("no", "non") and (len(words) == 2 or NEGATED_ATTACK.match(key)))
        or re.search("false(positive|alarm)|no[nt]malicious", key)
        or get_close_matches(key, MISSPELLING_TARGETS, cutoff=0.8)
    )


def describe_ambiguous_label(label: str) -> str:
    return f"{label[:40]!r} would be taken for an attack; write benign, or the attack's name"
