"""The columns that fingerprint version 1 hashes, by layout.

Label files depend on these lists, so they never change, whatever fields a layout gains or loses.
"""

from flowsift.schema.fields import Field, parse_field_specs

VERSION_1_FIELDS: frozendict[str, tuple[Field, ...]] = frozendict(
    {
        "kdd": (
            *parse_field_specs("""
                duration src_bytes dst_bytes land wrong_fragment urgent hot num_failed_logins logged_in
                num_compromised root_shell su_attempted num_root num_file_creations num_shells
                num_access_files num_outbound_cmds is_host_login is_guest_login count srv_count serror_rate
                srv_serror_rate rerror_rate srv_rerror_rate same_srv_rate diff_srv_rate srv_diff_host_rate
                dst_host_count dst_host_srv_count dst_host_same_srv_rate dst_host_diff_srv_rate
                dst_host_same_src_port_rate dst_host_srv_diff_host_rate dst_host_serror_rate
                dst_host_srv_serror_rate dst_host_rerror_rate dst_host_srv_rerror_rate
            """),
            *parse_field_specs("protocol_type service flag", text=True),
        ),
        "unsw-nb15": (
            *parse_field_specs("proto state service srcip dstip", text=True),
            *parse_field_specs("""
                dur spkts dpkts sbytes dbytes sttl dttl sload dload sloss dloss sinpkt dinpkt sjit djit swin
                stcpb dtcpb dwin tcprtt synack ackdat smean dmean trans_depth response_body_len ct_srv_src
                ct_state_ttl ct_dst_ltm ct_src_dport_ltm ct_dst_sport_ltm ct_dst_src_ltm ct_src_ltm
                ct_srv_dst is_sm_ips_ports ct_flw_http_mthd is_ftp_login ct_ftp_cmd sport dsport
            """),
        ),
        "wustl-ehms": (
            *parse_field_specs("Dir Flgs", text=True, cased=True),
            *parse_field_specs("""
                SrcBytes DstBytes SrcLoad DstLoad SrcGap DstGap SIntPkt DIntPkt SIntPktAct DIntPktAct
                SrcJitter DstJitter sMaxPktSz dMaxPktSz sMinPktSz dMinPktSz Dur Trans TotPkts TotBytes Load
                Loss pLoss pSrcLoss pDstLoss Rate Temp SpO2 Pulse_Rate SYS DIA Heart_rate Resp_Rate ST Sport
                Dport
            """),
            *parse_field_specs("SrcAddr DstAddr", text=True),
        ),
        "cicflowmeter": (
            *parse_field_specs("""
                flow_duration flow_iat_mean flow_iat_std flow_iat_max flow_iat_min fwd_iat_total
                fwd_iat_mean fwd_iat_std fwd_iat_max fwd_iat_min bwd_iat_total bwd_iat_mean bwd_iat_std
                bwd_iat_max bwd_iat_min active_mean active_std active_max active_min idle_mean idle_std
                idle_max idle_min total_length_of_fwd_packets fwd_packet_length_max fwd_packet_length_min
                fwd_packet_length_mean fwd_packet_length_std fwd_psh_flags fwd_urg_flags fwd_rst_flags
                fwd_packets_s avg_fwd_segment_size fwd_avg_bytes_bulk fwd_avg_packets_bulk fwd_avg_bulk_rate
                subflow_fwd_packets subflow_fwd_bytes total_length_of_bwd_packets bwd_packet_length_max
                bwd_packet_length_min bwd_packet_length_mean bwd_packet_length_std bwd_psh_flags
                bwd_urg_flags bwd_rst_flags bwd_packets_s avg_bwd_segment_size bwd_avg_bytes_bulk
                bwd_avg_packets_bulk bwd_avg_bulk_rate subflow_bwd_packets subflow_bwd_bytes
                destination_port protocol total_fwd_packets total_backward_packets bwd_header_length
                min_packet_length max_packet_length packet_length_mean packet_length_std
                packet_length_variance fin_flag_count syn_flag_count rst_flag_count psh_flag_count
                ack_flag_count urg_flag_count cwr_flag_count ece_flag_count down_up_ratio
                average_packet_size init_win_bytes_forward init_win_bytes_backward act_data_pkt_fwd
                min_seg_size_forward icmp_code icmp_type total_tcp_flow_time fwd_header_length flow_bytes_s
                flow_packets_s src_port
            """),
            *parse_field_specs("src_ip dst_ip", text=True),
        ),
        "zeek": (
            *parse_field_specs("""
                id.resp_p orig_pkts orig_ip_bytes resp_pkts resp_ip_bytes duration orig_bytes resp_bytes
                missed_bytes id.orig_p
            """),
            *parse_field_specs("proto conn_state service id.orig_h id.resp_h", text=True),
            *parse_field_specs("history", text=True, cased=True),
        ),
        "suricata": (
            *parse_field_specs("""
                flow.pkts_toserver flow.pkts_toclient flow.bytes_toserver flow.bytes_toclient dest_port
                icmp_type icmp_code src_port
            """),
            *parse_field_specs("flow.start flow.end", time=True),
            *parse_field_specs(
                """
                proto app_proto flow.state tcp.state tcp.tcp_flags_ts tcp.tcp_flags_tc src_ip dest_ip
            """,
                text=True,
            ),
        ),
    }
)
