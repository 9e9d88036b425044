"""What ports are ordinarily used for, as SQL tuples."""

WEB_PORTS = (80, 443)
# Where ordinary clients keep connections open or poll: mail, push notifications, chat, MQTT, STUN, VPNs.
CLIENT_PORTS = (
    *WEB_PORTS,
    *(53, 123, 853),
    *(110, 143, 465, 587, 993, 995),
    *(1883, 8883, 5222, 5223, 5228, 5229, 5230, 5671, 4070),
    *(3478, 3479, 3480, 3481, 5349, 5060, 5061, 19302),
    *(500, 1194, 4500, 41641, 51820),
)
# Common for legitimate services and for command and control alike.
ALTERNATIVE_PORTS = (22, 8000, 8080, 8443)
LOGIN_PORTS = (
    *(21, 22, 23, 2222, 2323, 513, 3389, 5900, 5901, 5985, 5986),
    *(25, 110, 143, 465, 587, 993, 995),
    *(1433, 1521, 3306, 5432, 6379, 27017),
    *(139, 445, 389, 636, 5060),
)
REMOTE_SHELL_PORTS = (21, 22, 23, 2222, 2323, 513, 3389, 5900, 5901)
LOGIN_SERVICES = ("ssh", "ftp", "rdp", "rfb", "telnet")
FIRST_TRACEROUTE_PORT, LAST_TRACEROUTE_PORT = 33434, 33689
# The anycast resolvers of Google, Cloudflare, Quad9 and OpenDNS, which many devices have built in.
PUBLIC_RESOLVERS = (
    *("8.8.8.8", "8.8.4.4", "2001:4860:4860::8888", "2001:4860:4860::8844"),
    *("1.1.1.1", "1.0.0.1", "2606:4700:4700::1111", "2606:4700:4700::1001"),
    *("9.9.9.9", "149.112.112.112", "2620:fe::fe", "208.67.222.222", "208.67.220.220"),
)
