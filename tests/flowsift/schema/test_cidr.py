import random
from ipaddress import ip_address, ip_network

import pyarrow as pa

from flowsift.schema.cidr import encode_addresses, is_in_network, match_networks

NETWORKS = [
    ip_network(text) for text in "10.0.0.0/8 10.0.1.0/24 10.0.1.0/32 0.0.0.0/1 a00::/8 ::/127".split()
]


def test_matches_agree_with_ipaddress():
    generator = random.Random(0)
    # Addresses that end in zero bytes matter, because NumPy strips those from byte strings.
    texts = [".".join(generator.choices(["0", "1", "10", "255"], k=4)) for _ in range(1000)]
    texts += ["::", "::1", "::2", "a00::", "a00:100::", "b00::"]
    addresses = encode_addresses(pa.chunked_array([texts[:5], texts[5:]]))
    for network in NETWORKS:
        assert is_in_network(addresses, network).tolist() == [ip_address(text) in network for text in texts]
    for text, actual in zip(texts, match_networks(addresses, NETWORKS), strict=True):
        matches = [index for index, network in enumerate(NETWORKS) if ip_address(text) in network]
        assert actual == max(matches, key=lambda index: NETWORKS[index].prefixlen, default=-1)


def test_text_that_is_not_an_address_is_in_no_network():
    addresses = encode_addresses(pa.array([None, "", "printer", "10.0.0"]))
    assert match_networks(addresses, [ip_network("0.0.0.0/0"), ip_network("::/0")]).tolist() == [-1] * 4
