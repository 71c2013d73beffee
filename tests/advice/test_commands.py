"""compare, design and cables, as a user runs them."""

import csv
import html.parser
import io
import itertools
import json
import xml.etree.ElementTree as ET
from collections import Counter
from ipaddress import ip_interface, ip_network

import pytest

from tests.advice.netplan import generate
from tests.support.jobs import meshccl, run, run_local
from tests.support.rigs import built, require_program

SPARKS = ["spark4-ring", "spark4-mesh", "spark4-switch"]
AWKWARD = ['<script>alert("x")</script>', "=cmd|' /c calc'!A0", 'a"]; b [x="\\', "../up: &amp; #"]


def as_json(*words):
    return json.loads(meshccl(*words, "--json").stdout)


def times(wiring):
    return [size["time_us"] for size in wiring["predicted"]["sizes"]]


def distances_from(node, links):
    found, frontier = {node: 0}, [node]
    for at in frontier:
        for other in (a + b - at for a, b in links if at in (a, b)):
            if other not in found:
                found[other] = found[at] + 1
                frontier.append(other)
    return found


def fewest_step_allgather(nodes, links):
    """Steps, and blocks on the busiest cable over all steps, by Hall's condition."""
    distance = [distances_from(node, links) for node in range(nodes)]
    steps = max(max(row.values()) for row in distance)

    def load(node, step):
        peers = [a + b - node for a, b in links if node in (a, b)]
        needs = [
            {i for i, peer in enumerate(peers) if distance[source][peer] == step - 1}
            for source in range(nodes)
            if distance[source][node] == step
        ]
        return max(
            sum(need <= set(cables) for need in needs) / size
            for size in range(1, len(peers) + 1)
            for cables in itertools.combinations(range(len(peers)), size)
        )

    return steps, sum(max(load(n, step) for n in range(nodes)) for step in range(1, steps + 1))


def test_four_sparks_differ_in_latency_but_not_in_bandwidth():
    text = " ".join(meshccl("compare", *SPARKS).stdout.split())
    assert "Bandwidth is equal: the bound is 133.3 Gbit/s on each, because of the 200G cap" in text
    ring, mesh, switch = as_json("compare", *SPARKS)["wirings"]
    for wiring in (ring, mesh, switch):
        assert wiring["predicted"]["sizes"][-1]["algbw_gbps"] == pytest.approx(133.3, rel=0.02)
        assert wiring["measured"] == []
    assert times(mesh)[0] < 0.9 * min(times(switch)[0], times(ring)[0])
    assert mesh["predicted"]["bottleneck"].startswith("cap of")
    assert switch["predicted"]["worst_cable_loss"]["disconnects"]
    without = ring["predicted"]["worst_cable_loss"]["sizes"][-1]
    assert without["algbw_gbps"] == pytest.approx(100, rel=0.03)


def test_an_assumption_moves_only_the_wiring_that_it_concerns():
    words = ["compare", *SPARKS, "--sizes", "8"]
    before = as_json(*words, "--switch", "1us")["wirings"]
    after = as_json(*words, "--switch", "3us")["wirings"]
    added = [times(b)[0] - times(a)[0] for a, b in zip(before, after, strict=True)]
    assert added == pytest.approx([0, 0, 2])


def test_a_workload_scales_from_one_rank():
    (wiring,) = as_json("compare", "mesh:6", "--workload", "tp2-dp")["wirings"]
    scaling = wiring["predicted"]["scaling"]
    assert [point["ranks"] for point in scaling] == [1, 2, 4, 6]
    assert all(1 < point["speedup"] < point["ranks"] for point in scaling[1:])


def test_replay_times_every_kind_of_call(tmp_path):
    job, saved = tmp_path / "job.toml", tmp_path / "times.json"
    job.write_text(
        """compute = "4 s"
        group = [{name = "pairs", size = 2}, {name = "three", ranks = [[3, 0, 1]]}]
        call = [{collective = "alltoall", size = "64K", group = "pairs", count = 3},
                {collective = "send", size = "2M", group = "three"},
                {collective = "barrier"}]"""
    )
    run_local(4, [built("meshccl"), "replay", job, "--budget", "1M", "-J", saved])
    step = json.loads(saved.read_text())
    alltoall, send, barrier = step["measured_call_us"]
    assert min(alltoall, send, barrier) > 0
    assert step["step_us"] == pytest.approx(1e6 + 3 * alltoall + send + barrier)


def test_saved_results_are_labelled_and_fitted(tmp_path):
    (slow,) = as_json("compare", "spark3", "--hop", "9us", "--sizes", "8,1K,32K,1M")["wirings"]
    saved = tmp_path / "nccl.txt"
    saved.write_text(
        "".join(
            f"{size['bytes']} 2 float sum -1 {size['time_us']} 0 0 0 1 0 0 0\n"
            for size in slow["predicted"]["sizes"]
        )
    )
    words = ["compare", "spark3", "spark2", "--sizes", "8", "--results"]
    assert "say which wiring" in meshccl(*words, saved, check=False).stderr
    rows = csv.DictReader(io.StringIO(meshccl(*words, f"spark3={saved}", "--csv").stdout))
    assert Counter(row["source"] for row in rows) == {"predicted": 2, "measured (nccl.txt)": 4}
    fitted = as_json(*words, f"spark3={saved}", "--fit")
    assert fitted["fit"]["error_after"] < 0.05 < fitted["fit"]["error_before"]
    assert times(fitted["wirings"][0])[0] == pytest.approx(times(slow)[0], rel=0.05)


@pytest.mark.parametrize(("nodes", "steps"), [*((n, 2) for n in range(6, 13)), (64, 4)])
def test_design_allgathers_in_few_steps_at_full_rate(nodes, steps):
    design = as_json("design", "--nodes", nodes, "--ports", 4, "--speed", "25 GB/s")
    assert set(Counter(itertools.chain(*design["links"])).values()) == {4}
    assert fewest_step_allgather(nodes, design["links"]) == (steps, pytest.approx((nodes - 1) / 4))
    assert design["steps"] == steps
    assert design["algbw_gbps"] == pytest.approx(800 * nodes / (nodes - 1))
    assert {"ring", "fat tree"} <= {other["name"] for other in design["others"]}


def test_design_beats_a_ring_and_a_torus_on_a_mixed_job(tmp_path):
    saved = tmp_path / "best.toml"
    design = as_json("design", "--nodes", 6, "--ports", 4, "--workload", "tp2-dp", "--save", saved)
    calls = {other["name"].split()[0]: other["predicted"]["calls_us"] for other in design["others"]}
    assert design["predicted"]["calls_us"] < 0.97 * min(calls["ring"], calls["torus"])
    (again,) = as_json("compare", saved, "--workload", "tp2-dp")["wirings"]
    assert again["predicted"]["scaling"][-1] == design["predicted"]


def test_design_names_the_plugs_to_move(tmp_path):
    today = tmp_path / "today.csv"
    today.write_text("a,left,b,left\nb,right,c,left\nc,right,a,right\nc,spare,d,left\n")
    after = tmp_path / "after.toml"
    design = as_json("design", "--from", today, "--ports", 2, "--save", after)
    (change,) = design["repatch"]["changes"]
    assert change["action"] == "move"
    assert sum(end in change["unplug"] for end in change["plug"]) == 1
    assert as_json("design", "--from", after)["repatch"]["changes"] == []


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("design --nodes 5 --ports 1", "too few ports"),
        ("design --nodes 999 --ports 4", "from 2 to 256"),
        ("design --nodes 7 --ports 4 --workload tp2-dp", "7 ranks do not divide"),
        ("design --nodes 3 --from ring:4", "more than --nodes 3"),
        ("compare ring:4 --hop soon", "--hop"),
        ("compare ring:4 --json --csv", "only one of"),
        ("compare ring:4 --fit", "needs --results"),
        ("compare mesh:4@200G --host spark", "more cables than its 2 ports"),
        ("compare ring:4 --model nowhere.json", "cannot read nowhere.json"),
        ("cables mesh:4 --devices a,b", "too few ports: n0"),
        ("cables mesh:4 --range 10.0.0.0/29", "too small"),
        ("cables mesh:4 --range 10.0.0.1/24", "10.0.0.0/24"),
        ("cables mesh:4 --range fd00::/64", "not an IPv4 range"),
    ],
)
def test_an_impossible_request_is_refused(words, cause):
    result = meshccl(*words.split(), check=False)
    assert (result.returncode, result.stdout) == (1, "")
    assert cause in result.stderr


def test_netplan_gives_each_cable_its_own_subnet(tmp_path):
    table = tmp_path / "cables.txt"
    table.write_text("a Port 1 b Port 2\nb Port 1 switch 1\nc Port 2 switch 2\nc Port 1 a Port 2\n")
    devices = "Port 1=enp1s0,port 2=enp2s0"
    words = ["cables", table, "--range", "172.30.4.0/24", "--devices", devices, "--out", tmp_path]
    cables = as_json(*words)["cables"]
    configured = {node: generate(tmp_path / f"{node}.yaml") for node in "abc"}
    subnets = []
    for cable in cables:
        ends = [end for end in cable["ends"] if end["node"] != "switch"]
        assert all(configured[end["node"]][end["device"]] == end["address"] for end in ends)
        (subnet,) = {ip_interface(end["address"]).network for end in ends}
        assert subnet.subnet_of(ip_network("172.30.4.0/24"))
        assert (subnet.prefixlen == 31) == (len(ends) == 2)
        subnets.append(subnet)
    assert len(set(subnets)) == 3
    assert len({address for node in configured.values() for address in node.values()}) == 6
    assert configured["a"].keys() == {"enp1s0", "enp2s0"}


def test_a_spark_gets_an_address_on_both_twins(tmp_path):
    table = tmp_path / "cables.md"
    table.write_text("- ash port 0 -> elm port 1\n- elm port 0 -> oak port 1\n")
    result = meshccl("cables", table, "--host", "spark", "--out", tmp_path)
    assert "arp_ignore" in result.stderr
    ash, elm = generate(tmp_path / "ash.yaml"), generate(tmp_path / "elm.yaml")
    for near, far in (("enp1s0f0np0", "enp1s0f1np1"), ("enP2p1s0f0np0", "enP2p1s0f1np1")):
        assert ip_interface(ash[near]).network == ip_interface(elm[far]).network
        assert ash[far] == ""
    assert len({ip_interface(address).network for address in elm.values()}) == 4

    meshccl("cables", "spark4-ring", "--out", tmp_path)
    assert generate(tmp_path / "n0.yaml").keys() == elm.keys()


def test_a_table_of_sparks_is_planned_under_their_cap(tmp_path):
    table = tmp_path / "ring.csv"
    table.write_text("".join(f"s{n},p0,s{(n + 1) % 4},p1,200G\n" for n in range(4)))
    meshccl("cables", table, "--host", "spark", "--out", tmp_path)
    assert as_json("plan", table)["bound_gbps"] == pytest.approx(266.7, rel=0.01)
    for wiring in (table, "ring:4", tmp_path / "cables.csv", tmp_path / "wiring.toml"):
        plan = as_json("plan", wiring, "--host", "spark", "--size", "1G")
        assert plan["bound_gbps"] == pytest.approx(133.3, rel=0.01)
        assert plan["algbw_gbps"] == pytest.approx(133.3, rel=0.03)


@pytest.mark.parametrize(
    "words",
    ["cables --csv", "cables --toml", "compare --csv", "plan --json", "design --json --from"],
)
def test_what_was_understood_is_said_beside_the_output(tmp_path, words):
    table = tmp_path / "cables.txt"
    table.write_text("a p0 b p1\nb p0 c p1\nc p0 a p1\n")
    result = meshccl(*words.split(), table)
    assert (
        "as a ring of 3 hosts, with 3 cables: a - b 100G, b - c 100G, c - a 100G" in result.stderr
    )
    assert "taken as 100G" in result.stderr
    assert "a ring of 3" not in result.stdout


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.texts = set(), set(), set()
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attrs)

    def handle_data(self, data):
        self.texts.add(data)


def svg_texts(svg):
    return {element.text for element in ET.fromstring(svg).iterfind(".//{*}text")}


def test_node_names_stay_text(tmp_path):
    table = tmp_path / "names.csv"
    with table.open("w", newline="") as file:
        rows = zip(AWKWARD, itertools.repeat("p0"), AWKWARD[1:], itertools.repeat("*"))
        csv.writer(file).writerows(rows)

    for words in (["compare", table], ["design", "--from", table]):
        meshccl(*words, "--html", tmp_path / "report.html")
        page = Page((tmp_path / "report.html").read_text())
        assert set(AWKWARD) <= page.texts
        assert "svg" in page.tags
        assert "script" not in page.tags
        assert not page.attributes & {"src", "href"}

    assert set(AWKWARD) <= svg_texts(meshccl("cables", table, "--svg").stdout)
    (tmp_path / "wiring.dot").write_text(meshccl("cables", table, "--dot").stdout)
    drawn = run([require_program("dot"), "-Tsvg", tmp_path / "wiring.dot"]).stdout
    assert set(AWKWARD) <= svg_texts(drawn)

    folder = tmp_path / "out"
    cables = as_json("cables", table, "--out", folder)
    assert [len(generate(path)) for path in sorted(folder.glob("*.yaml"))].count(2) == 2
    assert len(list(folder.glob("*.yaml"))) == len(AWKWARD)
    cells = itertools.chain(*csv.reader(io.StringIO((folder / "cables.csv").read_text())))
    assert not any(cell.startswith("=") for cell in cells)
    assert as_json("cables", folder / "cables.csv") == cables
