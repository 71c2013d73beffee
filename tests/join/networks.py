"""Untidy networks, as set-up scripts for the lab. perf/untidy.py measures the same ones."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Network:
    wiring: str
    setup: str
    cables: int
    """How many should carry planned data. A port on a switch counts as one."""
    faults: dict[str, str] = field(default_factory=dict)
    """By kind, a part of the text that the doctor should print."""
    root: str = "n0:29400"
    limited: bool = False
    """Whether the test needs the cables' speeds."""

    def command(self, *words: object) -> list[object]:
        return ["env", f"MESHCCL_ROOT={self.root}", *words]


def on(host: str, script: str) -> str:
    return f'if [ "$MESHCCL_LAB_HOST" = {host} ]; then {script}; fi\n'


def each_port(script: str) -> str:
    """`script` sees $port, its $cable, its index $p, and the host's number $h, from 1."""
    return (
        "h=$((MESHCCL_LAB_INDEX + 1)); p=0; set -- $MESHCCL_LAB_CABLES\n"
        f"for port in $MESHCCL_LAB_PORTS; do cable=$1; shift; {script}; p=$((p + 1)); done\n"
    )


def readdress(address: str) -> str:
    return each_port(f"ip address flush dev $port; ip address add {address} dev $port")


LINK_LOCAL = each_port("ip address add fe80::$h:$p/64 dev $port")
LAX_ARP = each_port("echo 0 >/proc/sys/net/ipv4/conf/$port/arp_ignore")
HOST_ON_LOOPBACK = (
    'sed "s/^.*[[:space:]]$MESHCCL_LAB_HOST\\$/127.0.1.1 $MESHCCL_LAB_HOST/" /etc/hosts'
    " >/run/hosts-$MESHCCL_LAB_HOST; mount --bind /run/hosts-$MESHCCL_LAB_HOST /etc/hosts\n"
)
DOCKER = (
    "ip link add docker0 up type bridge; ip address add 172.17.0.1/16 dev docker0\n"
    "nft add table inet filter\n"
    "nft add chain inet filter forward '{ type filter hook forward priority 0; policy drop; }'\n"
)
IN_BRIDGES = each_port(
    "a=$(ip -o -4 address show dev $port | awk '{print $4}'); ip address flush dev $port;"
    " ip link add br$p up mtu 9000 type bridge; ip link set $port master br$p;"
    " ip address add $a dev br$p"
)
ON_MACVLANS = each_port(
    "a=$(ip -o -4 address show dev $port | awk '{print $4}'); ip address flush dev $port;"
    " ip link add link $port name sub$p up type macvlan; ip address add $a dev sub$p"
)
SWAP_SUBNETS = on(
    "n1",
    "ip address flush dev eth0; ip address flush dev eth1;"
    " ip address add 10.1.1.1/31 dev eth0; ip address add 10.1.0.1/31 dev eth1",
)
DROP_JUMBO_FRAMES = (
    "nft add table netdev path\n"
    "nft add chain netdev path in '{ type filter hook ingress device eth0 priority 0; }'\n"
    "nft add rule netdev path in ip protocol udp ip length gt 1500 drop\n"
)

NETWORKS = {
    "crossed-cables": Network("pair:2", SWAP_SUBNETS, 2),
    "169.254-everywhere": Network("triangle", readdress("169.254.$h.$((p + 1))/16"), 3),
    "two-cables-one-subnet": Network("pair:2", readdress("10.0.0.$h$p/24"), 2),
    "one-subnet-strict-rp-filter": Network(
        "pair:2",
        readdress("10.0.0.$h$p/24") + LINK_LOCAL + "echo 1 >/proc/sys/net/ipv4/conf/all/rp_filter",
        2,
    ),
    "switch-one-subnet": Network("switch:3:2", LAX_ARP + LINK_LOCAL, 6),
    "switch-one-subnet-no-ipv6": Network("switch:3:2", LAX_ARP, 3, {"arp-flux": "n1:eth0"}),
    "docker-on-a-ring": Network(
        "ring:4",
        DOCKER + HOST_ON_LOOPBACK,
        4,
    ),
    "slow-default-route": Network(
        str(Path(__file__).with_name("triangle-with-wifi.toml")),
        "ip route add default dev wlan0",
        3,
        limited=True,
    ),
    "ipv6-only": Network(
        "triangle",
        readdress("fd00:$cable::$h/64")
        + "ip address flush dev mgmt0; ip address add fd01::$h/64 dev mgmt0",
        3,
        root="[fd01::1]:29400",
    ),
    "link-local-only": Network("ring:4", readdress("fe80::$h:$p/64"), 4),
    "host-routes": Network(
        "triangle",
        readdress("10.9.$cable.$h/32") + each_port("ip route add 10.9.$cable.0/24 dev $port"),
        3,
    ),
    "ipv6-host-routes": Network(
        "pair:2",
        readdress("fd00:$cable::$h/128") + each_port("ip route add fd00:$cable::/64 dev $port"),
        2,
    ),
    "one-address-a-host": Network(
        "pair:2",
        readdress("10.9.0.$h/32") + each_port("ip route add 10.9.0.0/24 dev $port metric $p"),
        2,
    ),
    "bridges": Network("triangle", IN_BRIDGES, 3),
    "stacked-devices": Network("triangle", ON_MACVLANS + LINK_LOCAL, 3),
    "mtu-mismatch": Network(
        "triangle",
        on("n1", "ip link set eth0 mtu 1500"),
        3,
        {"mtu-mismatch": "n1:eth0 has MTU 1500, but n0:eth0 has 9000"},
    ),
    "mtu-black-hole": Network(
        "switch:3", on("n1", DROP_JUMBO_FRAMES + ":"), 3, {"mtu-path": "over 1500 bytes"}
    ),
    "slow-cable": Network(
        "triangle@200G",
        on("n1", "tc qdisc replace dev eth0 root tbf rate 32500kbit burst 128k limit 16m"),
        3,
        {"slow-link": "n1:eth0 runs at 32.5M"},
        limited=True,
    ),
    "no-address": Network(
        "pair:2",
        on("n1", "ip address flush dev eth1"),
        1,
        {"no-address": "n1:eth1 has a cable but no address"},
    ),
    "unplugged": Network(
        "triangle", on("n1", "ip link set eth0 down"), 2, {"no-carrier": "n0:eth0"}
    ),
    "firewall": Network(
        "triangle",
        on(
            "n1",
            "nft add table inet wall; nft add chain inet wall in"
            " '{ type filter hook input priority 0; }'; nft add rule inet wall in iif eth0 drop",
        ),
        2,
        {"no-peer": "n1:eth0 reaches no host"},
    ),
}
