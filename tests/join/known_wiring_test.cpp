#include "lib/discovery/known_wiring.hpp"

#include "lib/join/plug_watch.hpp"
#include "tests/join/made_up_cluster.hpp"
#include "tests/support/catch.hpp"
#include "topology/network.hpp"

namespace meshccl::discovery {
namespace {

// Four hosts with three ports each. Port 21 is h2:p1, and each list of ports hears each other.
MadeUpCluster cabled(const std::vector<std::vector<int>>& segments) {
  MadeUpCluster cluster(4);
  for (int host = 0; host < 4; ++host) {
    for (const char* name : {"p0", "p1", "p2"}) cluster.add(host, name, 100, "");
  }
  for (std::vector<int> ports : segments) {
    for (int& port : ports) port = port / 10 * 3 + port % 10;
    cluster.hear(ports);
  }
  return cluster;
}

KnownWiring known_from(const MadeUpCluster& cluster, bool is_fixed = false) {
  return {cluster.survey, cluster.wiring(), control::TransportKind::Auto, is_fixed};
}

std::string merged(KnownWiring& known, const MadeUpCluster& cluster) {
  std::string text;
  for (const int cable : known.merge(cluster.survey)) {
    for (const CableEnd& end : known.topology().cables[cable].ends) {
      text += known.topology().nodes[end.node].name + ":" + end.port + " ";
    }
  }
  return text;
}

}  // namespace

TEST_CASE("a pulled or returning cable is no news, and a new one is added once") {
  const MadeUpCluster line = cabled({{0, 10}, {11, 20}, {21, 30}});
  KnownWiring known = known_from(line);
  const MadeUpCluster pulled = cabled({{0, 10}, {21, 30}});
  CHECK_FALSE(known.has_news(pulled.survey));
  CHECK(merged(known, pulled).empty());
  CHECK(known.locate(pulled.survey).ends[1].ports == std::array{kNoPort, kNoPort});
  CHECK(known.locate(pulled.survey).ends[2].ports == std::array{7, 9});
  CHECK_FALSE(known.has_news(line.survey));

  const MadeUpCluster ring = cabled({{0, 10}, {11, 20}, {21, 30}, {31, 1}});
  CHECK(known.has_news(ring.survey));
  CHECK(merged(known, ring) == "h0:p1 h3:p1 ");
  CHECK_FALSE(known.has_news(ring.survey));

  KnownWiring from_file = known_from(line, true);
  CHECK_FALSE(from_file.has_news(ring.survey));
  CHECK(merged(from_file, ring).empty());
}

TEST_CASE("cables that swap their ends are new, and the old ones stay for their return") {
  const MadeUpCluster before = cabled({{0, 10}, {11, 20}, {21, 30}, {31, 1}});
  KnownWiring known = known_from(before);
  const MadeUpCluster crossed = cabled({{0, 21}, {11, 20}, {10, 30}, {31, 1}});
  CHECK(known.has_news(crossed.survey));
  CHECK(merged(known, crossed) == "h0:p0 h2:p1 h1:p0 h3:p0 ");
  CHECK_FALSE(known.has_news(before.survey));
}

TEST_CASE("a port joins the switch that it hears, and a switch with two hosts left stays one") {
  KnownWiring known = known_from(cabled({{0, 10, 20}, {21, 30}}));
  CHECK(merged(known, cabled({{0, 10}, {21, 30}})).empty());
  CHECK(merged(known, cabled({{0, 10, 20, 31}, {21, 30}})) == "h3:p1 switch0: ");
  CHECK(merged(known, cabled({{2, 12, 22}, {21, 30}})) ==
        "h0:p2 switch0_: h1:p2 switch0_: h2:p2 switch0_: ");
  CHECK_NOTHROW(build_network(known.topology()));
}

TEST_CASE("a port that leaves its switch, for another or for a direct cable, gets a new cable") {
  KnownWiring known = known_from(cabled({{0, 10, 20, 30}, {1, 11, 21, 31}}));
  CHECK(merged(known, cabled({{1, 10, 20, 30}, {0, 11, 21, 31}})) ==
        "h0:p0 switch1: h0:p1 switch0: ");
  CHECK(merged(known, cabled({{0, 10, 20}, {1, 11, 21, 31}, {30, 2}})) == "h0:p2 h3:p0 ");
}

TEST_CASE("a new cable's RDMA is tried twice, and its ports' past does not stand in for a trial") {
  MadeUpCluster first = cabled({{0, 10}, {11, 20}, {21, 30}});
  MadeUpCluster later = cabled({{0, 10}, {11, 30}, {21, 32}, {22, 1}});
  for (Port& port : first.survey.ports) port.rdma_active = port.rdma_works = true;
  for (Port& port : later.survey.ports) port.rdma_active = true;
  KnownWiring known = known_from(first);
  known.recall_rdma(later.survey);
  CHECK((later.survey.ports[0].rdma_works && !later.survey.ports[4].rdma_works));
  known.merge(later.survey);
  CHECK(known.has_news(later.survey));
  known.merge(later.survey);
  CHECK_FALSE(known.has_news(later.survey));
}

TEST_CASE("a cable's speed changes only if its port reports another") {
  KnownWiring known = known_from(cabled({{0, 10}, {11, 20}, {21, 30}}));
  MadeUpCluster later = cabled({{0, 10}, {11, 20}, {21, 30}});
  later.survey.ports[4].measured = 60 * kGigabit;
  later.survey.ports[0].reported = 25 * kGigabit;
  CHECK(known.has_news(later.survey));
  CHECK(merged(known, later) == "h0:p0 h1:p0 ");
  CHECK(known.topology().cables[0].speed == 25 * kGigabit);
}

TEST_CASE("a new cable gets the latency of the known ones that it is like, however busy the job") {
  const auto latency_of_new = [](std::uint32_t reading_ns, std::uint32_t first_cable_ns = 2000) {
    MadeUpCluster line = cabled({{0, 10}, {11, 20}, {21, 30}});
    MadeUpCluster ring = cabled({{0, 10}, {11, 20}, {21, 30}, {31, 1}});
    for (Port& port : line.survey.ports) port.latency_ns = 2000;
    line.survey.ports[0].latency_ns = line.survey.ports[3].latency_ns = first_cable_ns;
    for (Port& port : ring.survey.ports) port.latency_ns = 9000;
    ring.survey.ports[1].latency_ns = ring.survey.ports[10].latency_ns = reading_ns;
    KnownWiring known = known_from(line);
    const int added = known.merge(ring.survey).at(0);
    return known.topology().cables[added].latency_ns;
  };
  CHECK(latency_of_new(12'000) == 2000);
  CHECK(latency_of_new(12'000, 20'000) == 2000);
  CHECK(latency_of_new(500'000) == 500'000);
}

TEST_CASE("an unchanged port keeps its RDMA and its path's MTU, and a changed one does not") {
  MadeUpCluster first = cabled({{0, 10}, {11, 20}, {21, 30}}), later = first;
  for (const PortId port : {0, 3}) {
    first.survey.ports[port].rdma_active = first.survey.ports[port].rdma_works = true;
  }
  first.survey.segments[0].mtu_limit = 1500;
  later.survey.ports[0].rdma_active = true;
  const KnownWiring known = known_from(first);
  known.recall_readings(later.survey);
  CHECK(later.survey.path_mtu(0, 3) == 1500);
  CHECK(later.survey.ports[0].rdma_works);
  CHECK_FALSE(later.survey.ports[3].rdma_works);
  CHECK(known.has_news(later.survey));
}

TEST_CASE("links keep their ids as cables are added") {
  MadeUpCluster first = cabled({{0, 10, 20}, {21, 30}});
  KnownWiring known = known_from(first);
  const Network before = build_network(known.topology());
  known.merge(cabled({{0, 1, 10, 20, 31}, {21, 30}, {2, 12}}).survey);
  const Network after = build_network(known.topology(), {first.wiring().topology.cables.size()});
  CHECK(after.links.size() == build_network(known.topology()).links.size());
  for (LinkId id = 0; id < before.links.size(); ++id) {
    CHECK(after.links[id].ranks == before.links[id].ranks);
    CHECK(after.links[id].ports == before.links[id].ports);
  }
}

TEST_CASE("a port is worth a look when it gains a carrier, or changes while it has one") {
  join::PlugWatch watch({.ignore = {"spare*"}});
  using Names = std::vector<std::string>;
  os::Interface port{"cable7", 4, true, false};
  CHECK(watch.compare({port, {"spare1", 5, true, true}}).empty());
  port.carrier = true;
  CHECK(watch.compare({port}) == Names{"cable7"});
  CHECK(watch.compare({port}).empty());
  port.addresses = {{os::IpAddress::parse("10.0.0.1"), 24}};
  CHECK(watch.compare({port}) == Names{"cable7"});
  port.mtu = 9000;
  CHECK(watch.compare({port}) == Names{"cable7"});
  CHECK(watch.compare({}).empty());
}

}  // namespace meshccl::discovery
