// The parts of detection that do no I/O, on made-up hosts.
#include <set>

#include "algorithms/planner.hpp"
#include "lib/discovery/census.hpp"
#include "lib/discovery/expect.hpp"
#include "lib/discovery/rdma_check.hpp"
#include "lib/discovery/reach.hpp"
#include "lib/discovery/schedule.hpp"
#include "tests/join/environment.hpp"
#include "tests/join/made_up_cluster.hpp"
#include "tests/support/catch.hpp"
#include "topology/file.hpp"
#include "topology/inventory/inventory.hpp"
#include "topology/random.hpp"
#include "topology/units.hpp"

namespace meshccl {
namespace {

// A train through a token bucket. The sender loses its core once, and timers fire late.
discovery::TrainRecord shaped_train(Speed speed, std::int64_t gap_ns, SeededRandom& random) {
  constexpr double kBurst = 128 << 10;
  const double rate = static_cast<double>(speed) / 8e9;
  discovery::TrainRecord train{9014};
  const auto packets = static_cast<std::uint32_t>((kBurst + rate * 30e6) / train.wire_bytes);
  const auto stall_at = static_cast<std::uint32_t>(random.below(static_cast<int>(packets)));
  double tokens = kBurst;
  std::int64_t now = 0, left = 0;
  for (std::uint32_t i = 0; i < packets; ++i) {
    now += gap_ns + (i == stall_at ? random.below(40'000'000) : 0);
    train.sent_ns.push_back(now);
    const double wait = std::max(0.0, (train.wire_bytes - tokens) / rate);
    const std::int64_t leaves = std::max(
        now, left + static_cast<std::int64_t>(wait) + (wait > 0 ? random.below(40'000) : 0));
    tokens =
        std::min(kBurst, tokens + rate * static_cast<double>(leaves - left)) - train.wire_bytes;
    train.samples.push_back({i, i, left = leaves});
  }
  return train;
}

TEST_CASE("a train gives the shaper's rate, despite its burst and a stalled sender") {
  SeededRandom random(1);
  int read = 0;
  for (int run = 0; run < 100; ++run) {
    const Speed speed = 60'000'000 + 1'000'000 * static_cast<Speed>(random.below(440));
    const discovery::TrainRate rate = discovery::rate_of({shaped_train(speed, 5000, random)});
    if (rate.window_ns < 10'000'000 || rate.samples < 6) continue;
    ++read;
    CHECK(static_cast<double>(rate.speed) == Approx(static_cast<double>(speed)).epsilon(0.01));
  }
  CHECK(read > 50);
}

// 64 packets, all sent at once, that arrive `bunch` at a time at an average of 250M.
discovery::TrainRecord queued_train(std::uint32_t bunch) {
  constexpr std::int64_t kPacketNs = 288'448;
  discovery::TrainRecord train{9014};
  for (std::uint32_t i = 0; i < 64; ++i) {
    train.sent_ns.push_back(std::int64_t{i} * 3000);
    train.samples.push_back({i, i, kPacketNs * bunch * (i / bunch + 1)});
  }
  return train;
}

TEST_CASE("a path that stands still in mid-train is not taken for a slow one") {
  const std::int64_t stall_ns = GENERATE(5'000'000, 30'000'000, 100'000'000);
  const int stalls = GENERATE(1, 2);
  for (std::size_t first = 1; first < 64; ++first) {
    discovery::TrainRecord train = queued_train(1);
    for (std::size_t i = first; i < 64; ++i) {
      train.samples[i].arrived_ns += stall_ns * (i >= first + 9 ? stalls : 1);
    }
    CAPTURE(stall_ns, stalls, first);
    const discovery::TrainRate rate = discovery::rate_of({train});
    CHECK(static_cast<double>(rate.speed) == Approx(250e6).epsilon(0.01));
    CHECK(rate.window_ns < 19'000'000);
  }
}

TEST_CASE("the gaps between a card's bunches of packets are no stalls") {
  const discovery::TrainRate rate = discovery::rate_of({queued_train(GENERATE(4U, 8U))});
  CHECK(static_cast<double>(rate.speed) == Approx(250e6).epsilon(0.1));
  CHECK(rate.window_ns > 15'000'000);
}

TEST_CASE("a sender that cannot fill the cable gives no reading") {
  SeededRandom random(2);
  CHECK(discovery::rate_of({shaped_train(500'000'000, 150'000, random)}).speed == 0);
  CHECK(discovery::rate_of({shaped_train(500'000'000, 100'000, random)}).speed == 0);
}

TEST_CASE("nearly equal speeds become equal, and unequal ones stay apart") {
  CHECK(discovery::settle_speeds(
            {249'100'000, 0, 251'000'000, 246'900'000, 229'400'000, 62'400'000}) ==
        std::vector<Speed>{250'000'000, 0, 250'000'000, 250'000'000, 229'000'000, 62'500'000});
}

// Ports 0, 1 and 3, 4 are the twins, whose subnets cross; 2 and 5 are management.
MadeUpCluster two_sparks() {
  MadeUpCluster cluster(2);
  for (int host = 0; host < 2; ++host) {
    cluster.survey.hosts[host].buses = {{"a", 101 * kGigabit}, {"b", 101 * kGigabit}};
    const std::string last = "." + std::to_string(host + 1);
    for (int twin = 0; twin < 2; ++twin) {
      discovery::Port& port = cluster.add(host, twin == 0 ? "enp1" : "enP2p1", 200,
                                          "10.0." + std::to_string(twin ^ host) + last);
      port.bus = twin;
      port.connector = 1;
    }
    cluster.add(host, "mgmt", 10, "192.168.1" + last);
  }
  cluster.hear({2, 5});
  return cluster;
}

TEST_CASE("twins that hear each other are one cable on two PCIe links") {
  MadeUpCluster cluster = two_sparks();
  cluster.hear({0, 1, 3, 4});
  const discovery::Wiring wiring = cluster.wiring();
  REQUIRE(wiring.topology.cables.size() == 3);
  for (int twin = 0; twin < 2; ++twin) {
    const Cable& cable = wiring.topology.cables[twin];
    CHECK(wiring.ends[twin].ports == std::array{twin, 4 - twin});
    CHECK((cable.speed == 100 * kGigabit && cable.twin == "h0:enp1" && cable.ends[0].bus == twin));
  }
  CHECK(wiring.topology.cables[2].standby);
  CHECK(cluster.faults().empty());
  CHECK(parse_topology(format_topology(wiring.topology), "detected") == wiring.topology);
}

TEST_CASE("a file's plain cable takes both twins, at half its speed each") {
  MadeUpCluster cluster = two_sparks();
  cluster.hear({0, 1, 3, 4});
  const std::string ends = GENERATE(R"("a", "b")", R"("h0:enp1", "h1:enp1")");
  const Topology file =
      parse_topology("[[link]]\nends = [" + ends + "]\nspeed = \"200G\"\n", "file");
  const discovery::Match match = discovery::match_wiring(file, cluster.survey, cluster.wiring());
  CHECK(match.mismatches.empty());
  CHECK(match.extra.empty());
  const std::vector<Cable>& cables = match.wiring.topology.cables;
  REQUIRE(cables.size() == 3);
  for (int twin = 0; twin < 2; ++twin) {
    CHECK(match.wiring.ends[twin].ports == std::array{twin, 4 - twin});
    CHECK((cables[twin].speed == 100 * kGigabit && cables[twin].ends[0].bus == twin));
  }
  CHECK(build_network(match.wiring.topology).links.size() == 3);
}

TEST_CASE("Sparks with no cable between them are not healthy") {
  MadeUpCluster cluster = two_sparks();
  for (const discovery::PortId id : {0, 1, 3, 4}) {
    discovery::Port& port = cluster.survey.ports[id];
    port.carrier = false;
    port.addresses.clear();
  }
  CHECK(cluster.faults().empty());
  for (const discovery::PortId id : {0, 3}) cluster.survey.ports[id].rdma_device = "rocep1";
  CHECK_THAT(cluster.faults(), has_text("management network carries all data"));
}

TEST_CASE("a fault on a Spark is named") {
  MadeUpCluster cluster = two_sparks();
  std::vector<discovery::Port>& ports = cluster.survey.ports;
  cluster.hear({0, 4});
  SECTION("a twin without an address") {
    ports[1].addresses.clear();
    CHECK_THAT(cluster.faults(), has_text("h0:enP2p1, the twin of enp1, has no address"));
    CHECK(cluster.wiring().topology.cables[0].speed == 101 * kGigabit);
  }
  cluster.hear({1, 3});
  SECTION("200G that runs at 13G") {
    ports[4].measured = 13'020'000'000;
    CHECK_THAT(cluster.faults(), has_text("reports 200G and runs at 13G"));
    CHECK(cluster.wiring().topology.cables[0].speed == 13 * kGigabit);
  }
  SECTION("but not a reading just under the nominal speed") {
    ports[4].measured = 98 * kGigabit;
    CHECK(cluster.wiring().topology.cables[0].speed == 100 * kGigabit);
    CHECK(cluster.faults().empty());
  }
  SECTION("a PCIe link that has trained at half its width") {
    const auto is_noted = [&] {
      const std::vector<discovery::Problem> all =
          discovery::diagnose(cluster.survey, cluster.wiring(), control::TransportKind::Auto);
      return std::any_of(all.begin(), all.end(), [](const discovery::Problem& problem) {
        return problem.kind == "narrow-pcie";
      });
    };
    CHECK_FALSE(is_noted());
    cluster.survey.hosts[0].buses[1].speed = 50 * kGigabit;
    CHECK(is_noted());
  }
  SECTION("a container without the device") {
    ports[0].rdma_device = "rocep1";
    CHECK_THAT(cluster.faults(), has_text("h0:enp1 uses TCP") && has_text("rocep1"));
  }
}

TEST_CASE("a limit holds only for the ports that showed it") {
  MadeUpCluster cluster(2);
  for (int host = 0; host < 2; ++host) {
    cluster.add(host, "fast", 100, "");
    for (const char* name : {"lan0", "lan1"}) cluster.add(host, name, 1, "").measured = kGigabit;
  }
  cluster.survey.hosts[0].cap = 1'250'000'000;
  cluster.survey.hosts[0].capped = {1, 2};
  cluster.hear({1, 4});
  cluster.hear({2, 5});
  const auto bound = [&] {
    const Topology topology =
        parse_topology(format_topology(cluster.wiring().topology), "detected");
    return Planner(std::make_shared<Network>(build_network(topology)), {0, 1})
        .bound(Collective::AllReduce, 0);
  };
  CHECK(cluster.wiring().topology.nodes[0].cap == 1'250'000'000);
  CHECK(bound() == Approx(1.25e9));
  cluster.hear({0, 3});
  CHECK(cluster.wiring().topology.nodes[0].cap == 0);
  CHECK(bound() == Approx(101.25e9));
}

TEST_CASE("a speed read over UDP does not overrule one read over RDMA") {
  MadeUpCluster cluster = two_sparks();
  cluster.hear({0, 1, 3, 4});
  // Gives the planned speed of a twin, which reports 100G, and the cap, in Gbit/s.
  const auto planned = [&](Speed udp, Speed rdma, bool outran_processor) {
    for (const discovery::PortId id : {0, 1, 3, 4}) {
      discovery::Port& port = cluster.survey.ports[id];
      port.rdma_works = true;
      port.measured = udp * kGigabit;
      port.rdma_measured = rdma * kGigabit;
      port.rdma_outran_processor = outran_processor;
    }
    cluster.survey.hosts[0].cap = udp * kGigabit * 3 / 2;
    cluster.survey.hosts[0].capped = {0, 1};
    discovery::apply_rdma_readings(cluster.survey);
    const Topology topology = cluster.wiring().topology;
    return std::array{topology.cables[0].speed / kGigabit, topology.nodes[0].cap / kGigabit};
  };
  using Speeds = std::array<Speed, 2>;
  CHECK(planned(2, 92, false) == Speeds{100, 0});
  CHECK(planned(2, 40, true) == Speeds{100, 0});
  CHECK(planned(2, 40, false) == Speeds{40, 0});
  CHECK(planned(0, 40, false) == Speeds{40, 0});
  CHECK(planned(10, 5, false) == Speeds{5, 15});
  // A reading that the processor held back, or that agrees, or none at all, refutes nothing.
  CHECK(planned(10, 5, true) == Speeds{10, 15});
  CHECK(planned(10, 9, false) == Speeds{10, 15});
  CHECK(planned(10, 0, false) == Speeds{10, 15});
}

TEST_CASE("Wi-Fi and a routed management network stand by unless they are needed") {
  MadeUpCluster cluster(3);
  for (int host = 0; host < 3; ++host) {
    cluster.add(host, "left", 100, "");
    cluster.add(host, "right", 100, "");
    cluster.add(host, "mgmt", 1, "");
    cluster.add(host, "wlan", 0, "").wireless = true;
  }
  const auto planned = [&] {
    const std::vector<Cable> cables = cluster.wiring().topology.cables;
    return std::count_if(cables.begin(), cables.end(),
                         [](const Cable& cable) { return !cable.standby; });
  };
  cluster.hear({1, 4});
  CHECK(planned() == 1 + 3);
  CHECK_THAT(cluster.faults(), has_text("no chain of cables joins h2 to h0"));
  cluster.hear({5, 8});
  cluster.hear({3, 7, 11});
  CHECK(planned() == 2);
  CHECK(cluster.wiring().topology.cables.size() == 2 + 3 + 3);
}

TEST_CASE("probes go only to other hosts' addresses on the port's own link") {
  MadeUpCluster cluster(3);
  for (int host = 0; host < 3; ++host) {
    cluster.add(host, "docker0", 10, "172.17.0.1");
    cluster.add(host, "eth", 10, host == 2 ? "10.0.9.3" : "10.0.0." + std::to_string(host + 1));
  }
  CHECK(discovery::candidates_of(cluster.survey, 0, false).empty());
  const std::vector<discovery::Aim> aims = discovery::candidates_of(cluster.survey, 1, false);
  REQUIRE(aims.size() == 1);
  CHECK(aims[0].addresses.to.text() == "10.0.0.2");
}

TEST_CASE("a large switch is sampled, and no host sends or hears two flows at once") {
  MadeUpCluster cluster(40);
  std::vector<std::array<discovery::PortId, 2>> pairs;
  for (discovery::PortId port = 0; port < 120; ++port) {
    cluster.add(port / 3, "eth" + std::to_string(port % 3), 100, "");
    pairs.push_back({0, port});
  }
  discovery::join_segments(cluster.survey, pairs);
  std::vector<discovery::Trial> trials;
  for (const discovery::Flow& flow : discovery::sample_flows(cluster.survey))
    trials.push_back({flow});
  CHECK(trials.size() == 120);
  std::set<discovery::PortId> sent, heard;
  for (const std::vector<std::size_t>& step : discovery::schedule_trials(cluster.survey, trials)) {
    std::set<int> senders, hearers;
    for (const std::size_t trial : step) {
      senders.insert(*sent.insert(trials[trial][0].from).first / 3);
      hearers.insert(*heard.insert(trials[trial][0].to).first / 3);
    }
    CHECK((senders.size() == step.size() && hearers.size() == step.size()));
  }
  CHECK((sent.size() == 120 && heard.size() == 120));
}

TEST_CASE("a file is matched by name, else by position, and its cables are checked") {
  MadeUpCluster cluster(3);
  for (discovery::PortId port = 0; port < 6; ++port)
    cluster.add(port / 2, "p" + std::to_string(port % 2), 100, "");
  cluster.hear({0, 2});
  cluster.hear({3, 4});
  const auto match = [&](const std::string& first, const std::string& second) {
    const std::string speed = "]\nspeed = \"25G\"\n";
    const Topology file = parse_topology(
        "[[link]]\nends = [" + first + speed + "[[link]]\nends = [" + second + speed, "file");
    return discovery::match_wiring(file, cluster.survey, cluster.wiring());
  };
  const discovery::Match named = match(R"("H1.lan:p1", "h2")", R"("H1.lan", "h0:Port 1")");
  CHECK(named.mismatches.empty());
  CHECK(named.wiring.ends[0].ports == std::array{3, 4});
  CHECK(named.wiring.topology.nodes[0].seats[0].rank == 1);
  CHECK(named.wiring.topology.cables[1].speed == 25 * kGigabit);
  CHECK(match(R"("a", "b")", R"("b", "c")").mismatches.empty());
  CHECK(match(R"("a:p1", "b")", R"("b", "c")").mismatches.at(0).fix ==
        "move the plug from h0:p0 to h0:p1");
  const discovery::Match wrong = match(R"("a", "b")", R"("a", "c")");
  CHECK(wrong.mismatches.at(0).text == "no cable joins h0 and h2");
  CHECK(wrong.extra == std::vector<std::string>{"h1:p1 to h2:p0"});
  CHECK_THROWS_WITH(match(R"("a", "b")", R"("a", "b")"), has_text("has 2 hosts"));
}

TEST_CASE("ranks are seated by host, and a difference in version is named") {
  std::vector<discovery::RankCard> cards(5, {"box", 1, 1, {0b11}, {"0.1.0"}});
  cards[1].host = cards[3].host = 2;
  const discovery::Survey survey = discovery::seat_ranks(cards);
  CHECK(survey.host_of == std::vector{0, 1, 0, 1, 0});
  CHECK(survey.hosts[0].name != survey.hosts[1].name);
  CHECK(survey.ranks_per_core == 3);
  cards[3].terms = {"0.2.0"};
  CHECK_THROWS_WITH(discovery::check_agreement(cards),
                    has_text("version") && has_text("0.2.0 for rank 3"));
}

TEST_CASE("hwloc's tree gives the buses that ports and ranks share") {
  const testing::OnlyVariables variables(
      {"HWLOC_XMLFILE=" MESHCCL_JOIN_FIXTURES "/two-sockets.xml"});
  const Hardware hardware =
      read_hardware({{"dual0"}, {"dual1"}, {"single"}, {"absent"}}, {{0}, {2, 3}, {1, 2}});
  const auto chain = [&](int bus) {
    std::string text;
    for (; bus != kNoBus; bus = hardware.buses[bus].parent) {
      text += hardware.buses[bus].name + "@" + format_speed(hardware.buses[bus].speed) + " ";
    }
    return text;
  };
  CHECK(chain(hardware.devices[0].bus) == "pcie-0000-03@101G pcie-0000-01@202G numa1@400G ");
  CHECK(hardware.devices[1].bus == hardware.devices[0].bus);
  CHECK(chain(hardware.devices[2].bus) == "pcie-0000-04@202G pcie-0000-01@202G numa1@400G ");
  CHECK(hardware.devices[3].bus == kNoBus);
  CHECK(chain(hardware.seat_buses[0]) == "numa0@400G ");
  CHECK(chain(hardware.seat_buses[1]) == "numa1@400G ");
  CHECK(hardware.seat_buses[2] == kNoBus);
}

}  // namespace
}  // namespace meshccl
