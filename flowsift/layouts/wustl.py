"""WUSTL-EHMS-2020: Argus flows with a patient's vital signs."""

from flowsift.schema.fields import parse_field_specs
from flowsift.schema.layout import Layout
from flowsift.schema.layout_rules import NON_NEGATIVE, LayoutRules

FIELDS = (
    *parse_field_specs("Dir Flgs", text=True, cased=True),
    *parse_field_specs("""
        SrcBytes DstBytes SrcLoad DstLoad SrcGap DstGap SIntPkt DIntPkt SIntPktAct DIntPktAct SrcJitter
        DstJitter sMaxPktSz dMaxPktSz sMinPktSz dMinPktSz Dur Trans TotPkts TotBytes Load Loss pLoss
        pSrcLoss pDstLoss Rate Temp SpO2 Pulse_Rate SYS DIA Heart_rate Resp_Rate ST
    """),
)
# The temperature and the ECG's ST deviation are signed.
RANGES = {field.name: NON_NEGATIVE for field in FIELDS if not field.text and field.name not in ("Temp", "ST")}

LAYOUT = Layout(
    name="wustl-ehms",
    title="WUSTL-EHMS-2020",
    detection_order=30,
    fields=FIELDS,
    identifiers=parse_field_specs("Packet_num SrcAddr Sport DstAddr Dport SrcMac DstMac", text=True),
    labels=parse_field_specs("Label Attack_Category", text=True),
    roles={"src_ip": ("SrcAddr",), "src_port": ("Sport",), "dst_ip": ("DstAddr",), "dst_port": ("Dport",)},
    rules=LayoutRules(ranges=RANGES),
)
