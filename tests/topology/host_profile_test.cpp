#include "topology/host_profile.hpp"

#include "tests/support/catch.hpp"
#include "topology/file.hpp"
#include "topology/import/import.hpp"
#include "topology/summary.hpp"
#include "topology/units.hpp"

namespace meshccl {
namespace {

const HostProfile& spark_profile() { return find_host_profile("spark"); }

Topology on_sparks(const std::string& table) {
  return with_host_profile(parse_cable_table(table, "f", {0, spark_profile().port_speed}),
                           spark_profile());
}

TEST_CASE("a Spark's port is found by any of its names, and has two twins") {
  const Topology plain = on_sparks("a,p0,b,p1\n");
  REQUIRE(plain.cables.size() == 2);
  CHECK(plain.cables[0].ends ==
        std::array<CableEnd, 2>{{{0, "enp1s0f0np0", 0}, {1, "enp1s0f1np1", 0}}});
  CHECK(plain.cables[1].ends ==
        std::array<CableEnd, 2>{{{0, "enP2p1s0f0np0", 1}, {1, "enP2p1s0f1np1", 1}}});
  CHECK(plain.cables[1].speed == 100 * kGigabit);
  CHECK(plain.nodes[1].cap == 200 * kGigabit);
  CHECK(summarise_wiring(plain) == "2 hosts, with 1 cable: a - b 200G");
  for (const char* table :
       {"a,Port 1,b,Port 2\n", "a,left,b,right,400G\n", "a,rocep1s0f0,b,roceP2p1s0f1\n",
        "a,enp1s0f0np0,b,enp1s0f1np1\na,enP2p1s0f0np0,b,enP2p1s0f1np1\n"}) {
    CAPTURE(table);
    CHECK(on_sparks(table).cables == plain.cables);
  }
  CHECK(with_host_profile(plain, spark_profile()) == plain);
}

TEST_CASE("any shape can be made of Sparks, and saved") {
  for (const char* shape :
       {"spark2", "spark4-switch", "ring:5", "pair:2", "mesh:4", "spark4-mesh"}) {
    CAPTURE(shape);
    const Topology topology = load_wiring(shape, &spark_profile()).topology;
    CHECK(topology.nodes[0].cap == 200 * kGigabit);
    CHECK(parse_topology(format_topology(topology), "f") == topology);
  }
  CHECK(summarise_wiring(load_wiring("ring:3", &spark_profile()).topology) ==
        "a ring of 3 hosts, with 3 cables: n0 - n1 200G, n1 - n2 200G, n2 - n0 200G");
  CHECK(load_wiring("ring:3@100G", &spark_profile()).topology.cables[0].speed == 50 * kGigabit);
}

TEST_CASE("breakout lanes keep their speeds under the cap") {
  const Topology lanes = on_sparks("a,LC-LC 1,b,LC-LC 3\na,LC-LC 2,b,LC-LC 4\n");
  CHECK(summarise_wiring(lanes) == "2 hosts, with 2 cables: a - b 50G, a - b 50G");
  CHECK_THAT(lanes.note, has_text("200G cap but no devices"));
}

TEST_CASE("what a Spark's ports cannot take is refused") {
  CHECK_THROWS_WITH(on_sparks("a,b\na,c\na,d\n"), has_text("a has more cables than its 2 ports"));
  CHECK_THROWS_WITH(on_sparks("a,p0,b,p7\n"), has_text("\"p7\" of b is no free port"));
  CHECK_THROWS_WITH(on_sparks("a,enp1s0f0np0,b,p0\na,enP2p1s0f0np0,c,p0\n"),
                    has_text("one socket"));
  CHECK_THROWS_WITH(find_host_profile("cray"), has_text("the one profile is spark"));
}

}  // namespace
}  // namespace meshccl
