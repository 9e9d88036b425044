"""Writers of small packet captures."""

import struct

START_SECONDS = 1_700_000_000


def make_udp_frame(size_bytes=100):
    """An Ethernet frame from 192.0.2.1:5000 to 192.0.2.2:4444 with an IP packet of `size_bytes`."""
    ip_header = struct.pack("!BxH4xBB2x8B", 0x45, size_bytes, 64, 17, 192, 0, 2, 1, 192, 0, 2, 2)
    packet = ip_header + struct.pack("!3H2x", 5000, 4444, size_bytes - 20)
    return (bytes(12) + b"\x08\x00" + packet.ljust(size_bytes, b"\0")).ljust(60, b"\0")


def make_pcap(frames, interval_seconds=0, snap_bytes=65535, link_type=1, byte_order="<", magic=0xA1B2C3D4):
    capture = struct.pack(f"{byte_order}IHH8xII", magic, 2, 4, snap_bytes, link_type)
    for index, frame in enumerate(frames):
        seconds, captured = START_SECONDS + index * interval_seconds, frame[:snap_bytes]
        capture += struct.pack(f"{byte_order}4I", seconds, 0, len(captured), len(frame)) + captured
    return capture


def make_pcapng(frames, link_types=(1,), start_seconds=START_SECONDS):
    blocks = [(0x0A0D0D0A, struct.pack("<IHHq", 0x1A2B3C4D, 1, 0, -1))]
    blocks += [(1, struct.pack("<H2xI", link_type, 65535)) for link_type in link_types]
    for frame in frames:
        header = struct.pack("<5I", 0, *divmod(start_seconds * 10**6, 2**32), len(frame), len(frame))
        blocks.append((6, header + frame + bytes(-len(frame) % 4)))
    return b"".join(
        struct.pack(f"<II{len(body)}sI", block_type, len(body) + 12, body, len(body) + 12)
        for block_type, body in blocks
    )
