"""KDD Cup 1999 and NSL-KDD."""

from flowsift.schema.fields import parse_field_specs
from flowsift.schema.layout import Layout
from flowsift.schema.layout_rules import NON_NEGATIVE, LayoutRules

FIELDS = (
    *parse_field_specs("duration"),
    *parse_field_specs("protocol_type service flag", text=True),
    *parse_field_specs("""
        src_bytes dst_bytes land wrong_fragment urgent hot num_failed_logins logged_in num_compromised
        root_shell su_attempted num_root num_file_creations num_shells num_access_files num_outbound_cmds
        is_host_login|is_hot_login is_guest_login count srv_count serror_rate srv_serror_rate rerror_rate
        srv_rerror_rate same_srv_rate diff_srv_rate srv_diff_host_rate dst_host_count dst_host_srv_count
        dst_host_same_srv_rate dst_host_diff_srv_rate dst_host_same_src_port_rate dst_host_srv_diff_host_rate
        dst_host_serror_rate dst_host_srv_serror_rate dst_host_rerror_rate dst_host_srv_rerror_rate
    """),
)
COLUMN_ORDER = tuple(field.name for field in FIELDS)

LAYOUT = Layout(
    name="kdd",
    title="KDD'99 / NSL-KDD",
    detection_order=10,
    fields=FIELDS,
    identifiers=parse_field_specs("id", text=True),
    labels=parse_field_specs("label|labels|class|attack|attack_type|outcome|target|xAttack", text=True),
    roles={"protocol": ("protocol_type",)},
    unanswered_states={"flag": ("s0", "rej", "sh", "rstos0")},
    excluded_columns=dict.fromkeys(["difficulty", "difficulty_level", "level"], "computed from the label"),
    families={
        "dos": "apache2 back land mailbomb neptune pod processtable smurf teardrop udpstorm",
        "probe": "ipsweep mscan nmap portsweep saint satan",
        "r2l": """ftp_write guess_passwd imap multihop named phf sendmail snmpgetattack snmpguess spy
                  warezclient warezmaster worm xlock xsnoop""",
        "u2r": "buffer_overflow httptunnel loadmodule perl ps rootkit sqlattack xterm",
    },
    headerless=(COLUMN_ORDER, (*COLUMN_ORDER, "label"), (*COLUMN_ORDER, "label", "difficulty")),
    rules=LayoutRules(ranges={field.name: NON_NEGATIVE for field in FIELDS if not field.text}),
)
