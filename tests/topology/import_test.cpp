#include "topology/import/import.hpp"

#include "tests/support/catch.hpp"
#include "topology/import/text.hpp"
#include "topology/units.hpp"

using namespace meshccl;

namespace {

Topology imported(const std::string& bytes, Speed speed = 0) {
  return import_topology(decode_text(bytes, "f"), "f", {speed}).value_or(Topology{"TOML"});
}

// "a/p0 b/p1 100G; ..."
std::string cables_in(const std::string& bytes, Speed speed = 0) {
  const Topology topology = imported(bytes, speed);
  std::string text;
  for (const Cable& cable : topology.cables) {
    if (!text.empty()) text += "; ";
    for (const CableEnd& end : cable.ends)
      text += topology.nodes[end.node].name + '/' + end.port + ' ';
    text += format_speed(cable.speed);
  }
  return text;
}

std::string in_utf16(const std::string& ascii) {
  std::string bytes = "\xFF\xFE";
  for (const char c : ascii) bytes += {c, '\0'};
  return bytes;
}

}  // namespace

TEST_CASE("a broken colour code leaves the next character whole") {
  CHECK(decode_text("a\x1B[\xC3\xA9", "f") == "a\xC3\xA9");
}

TEST_CASE("a cable table reads the same however it was saved") {
  const std::string clean = "n1,p0,n2,p1,100G\nn2,p0,n3,p1,25G\n";
  const std::vector<std::string> forms = {
      clean,
      in_utf16(clean),
      "n1 : p0,n2 : p1,100G\nn2 : p0,n3 : p1,25G\n",
      "```csv\n\x1B[32mn1\x1B[0m,p0,n2,p1,100G\nn2,p0,n3,p1,25G\n```\n",
      "From,Port,To,Port,Link\n" + clean,
      "n1 p0 n2 p1 100G DAC, 1m\nn2 p0 n3 p1 25 Gb/s fibre\n",
      "\xEF\xBB\xBFn1,p0,n2,p1,100 Gb/s\r\n\r\n,,,,\r\nN2,p0,n3,p1,25GbE",
      "n1,p0,n2,p1,100G\rn2,p0,n3,p1,25G\r",
      "sep=;\nn1;p0;n2;p1;12,5 GB/s\nn2;p0;n3;p1;25Gbps\n",
      "n1\tp0\tn2\tp1\t12.5\u00a0GB/s\nn2\tp0\tn3\tp1\t25G\n",
      "\"n1\" , \"p0\",n2,p1,100G,\"long,\nred\"\n# spare\nn2,p0,n3,p1,25G\n",
      "Rack 4, June\n\nSOURCE NODE,Source Port,Destination Node,Destination Port,Speed\n" + clean +
          "Total: 2 cables\n",
      std::string("#,Speed (Gb/s),dst_port,dstHost,Length,src_port,src_host\n") +
          "1,100,p1,n2,2m,p0,n1\n2,25,p1,n3,1m,p0,n2\n",
      "Node A,Port A,Node B,Port B,Speed\n" + clean,
      "Quelle,Anschluss,Ziel,Anschluss,Tempo\n" + clean,
      ",,n1,p0,n2,p1,100G\n,,n2,p0,n3,p1,25G\n",
      std::string("## Cables\n| **From** | **Port** | **To** | **Port** | Speed "
                  "|\n|---|:-:|---|---|--:|\n") +
          "| n1 | `p0` | n2 | `p1` | 100G |\n| n2 | p0 | n3 | p1 | 25G |\n",
      "n1:p0,n2:p1,100G\nn2:p0,n3:p1,25G\n",
      "n1 p0 n2 p1 12,5 GB/s\nn2  p0  n3  p1  25G\n",
      "n1:p0 <-> n2:p1 100G\nn2 p0 -> n3 p1 25 Gb/s\n",
      clean + "n2,p1,n1,p0,100G\nn3,p1,n2,p0,25G\n",
  };
  for (const std::string& form : forms) {
    CAPTURE(form);
    CHECK(cables_in(form) == "n1/p0 n2/p1 100G; n2/p0 n3/p1 25G");
  }
}

TEST_CASE("a pasted table has spaces inside its names") {
  CHECK(cables_in("Our four Sparks\nSource Node Source Port Destination Node Destination Port\n"
                  "Node-1 LC-LC 1 Node-2 LC-LC 3\nNode-1 LC-LC 2 Node-2 LC-LC 4\n"
                  "Node-1 QSFP port 2 Node-3 P2 200G\n") ==
        "Node-1/LC-LC 1 Node-2/LC-LC 3 50G; Node-1/LC-LC 2 Node-2/LC-LC 4 50G; "
        "Node-1/QSFP port 2 Node-3/P2 200G");
  CHECK(cables_in("Node 1 Port 1 Node 2 Port 2\nNode 2 Port 1 Node 3 Port 2\n") ==
        "Node 1/Port 1 Node 2/Port 2 100G; Node 2/Port 1 Node 3/Port 2 100G");
  CHECK(cables_in("a Port 1 switch 7\n") == "a/Port 1 switch/7 100G");
  CHECK(cables_in("From,To,Length\na,b,2m\n") == "a/ b/ 100G");
  CHECK(cables_in("alice left bob right\n") == "alice/left bob/right 100G");
}

TEST_CASE("an end of a cable is read however guides write it") {
  const std::string ring = "ash/port 0 elm/port 1 100G; elm/port 0 oak/port 1 100G";
  const std::vector<std::string> forms = {
      ("| Cable | From | To |\n|---|---|---|\n| 1 | ash port 0 | elm port 1 |\n"
       "| 2 | elm port 0 | oak port 1 |\n"),
      "Cable\tEnd A\tEnd B\nA\tash port 0\telm port 1\nB\telm port 0\toak port 1\n",
      "port 0,ash,port 1,elm\nport 0,elm,port 1,oak\n",
      "ash,port 0,elm,port 1,red\nelm,port 0,oak,port 1,blue\n",
      "Cable From To\n1 ash port 0 elm port 1\n2 elm port 0 oak port 1\n",
      "Wire them like this:\n1. ash (port 0) to elm (port 1)\n2. elm (port 0) to oak (port 1)\n",
      "- **ash** `port 0` → **elm** `port 1` (0.5 m DAC)\n- elm port 0<-->oak port 1\n",
      "Cable 1: ash, port 0 -> elm, port 1\nCable 2: elm, port 0 -> oak, port 1\n",
      "Connect port 0 of ash to port 1 of elm.\nConnect port 0 of elm to port 1 of oak.\n",
      "ash (head) port 0 -- elm port 1 10.0.0.0/30\nelm port 0 -- oak port 1 10.0.0.4/30\n",
      ("| Link | Subnet |\n|--|--|\n| ash port 0 ↔ elm port 1 | x |\n| elm port 0 ↔ oak port 1 | y "
       "|"),
      ("Source node,Source cable,Destination node,Destination cable\nash,port 0,elm,port 1\n"
       "elm,port 0,oak,port 1\n"),
      "Node,Device,Peer,Device\nash,port 0,elm,port 1\nelm,port 0,oak,port 1\n",
      "Node,Port,Connects to\nash,port 0,elm\nelm,port 1,ash\nelm,port 0,oak\noak,port 1,elm\n",
      ("┌──┬──┐\n│ From │ To │\n├──┼──┤\n│ ash port 0 │ elm port 1 │\n│ elm port 0 │ oak port 1 │\n"
       "└──┴──┘\n"),
      ("Here are our boxes, and how they are cabled.\n\n| Host | Address |\n|--|--|\n| ash | "
       "10.0.0.1 |\n"
       "\n| From | To |\n|--|--|\n| ash port 0 | elm port 1 |\n| elm port 0 | oak port 1 |\n\n"
       "ash serves elm and oak.\n"),
  };
  for (const std::string& form : forms) {
    CAPTURE(form);
    CHECK(cables_in(form) == ring);
  }
}

TEST_CASE("the whole table tells a node's name from a port that has no mark") {
  CHECK(cables_in("From,To\nNode 1,Node 2\nNode 2,Node 3\n") ==
        "Node 1/ Node 2/ 100G; Node 2/ Node 3/ 100G");
  CHECK(cables_in("From,To\nash 0,elm 1\nelm 0,oak 1\n") == "ash/0 elm/1 100G; elm/0 oak/1 100G");
  CHECK(cables_in("Mac A x -> Mac B y\nMac B x -> Mac C y\n") ==
        "Mac A/x Mac B/y 100G; Mac B/x Mac C/y 100G");
  CHECK(cables_in("W1 = s-1-p0 ↔ s-2-p1\nW2 = s-2-p0 ↔ s-3-p1\n") ==
        "s-1/p0 s-2/p1 100G; s-2/p0 s-3/p1 100G");
  CHECK(cables_in("1,A,2,B\n2,A,3,B\n") == "1/A 2/B 100G; 2/A 3/B 100G");
  CHECK(imported("Node,Port,Switch,Switch port\na,p0,crs,1\nb,p0,crs,2\n").ranks() == 2);
}

TEST_CASE("what is no list of cables, or could be another wiring, is refused with the row") {
  const std::pair<const char*, const char*> cases[] = {
      {"Node,Port 0,Port 1\nash,elm port 1,oak port 0\nelm,oak port 1,ash port 0\n"
       "oak,ash port 1,elm port 0\n",
       "row 1"},
      {"Node,Peer 1,Peer 2\nash,elm,oak\nelm,oak,ash\noak,ash,elm\n", "row 1"},
      {"a -> b -> c -> a\n", "row 1: cannot tell"},
      {"ash p0 -> elm p1\nelm p0 -> oak p1 -> ash\n", "row 2: cannot tell"},
      {"ash,p0,elm,p1\nelm,oak,p1\noak,p0,ash,p1\n", "row 2"},
      {"ash p0 elm p1\nelm p0 oak p1 oak p0 ash p1\n", "row 2"},
      {"From,To\nash port 0,elm port 1\nash port 0,oak port 1\n", "row 3: port \"port 0\""},
      {"Node,Port,Peer\nash,p0,elm\nelm,p1,ash\nelm,p0,oak\n", "row 4: other cables are listed"},
  };
  for (const auto& one : cases) {
    CAPTURE(one.first);
    CHECK_THROWS_WITH(imported(one.first), has_text(one.second));
  }
  CHECK_THAT(imported("spark-1,spark-2\nspark-2,spark-3\nspark-3,spark1\n").note,
             has_text("\"spark1\" in row 3"));
}

TEST_CASE("a first row that sounds like a header may be a cable") {
  CHECK(imported("Node 1,Port 1,Node 2,Port 2\n").cables.size() == 1);
  CHECK(imported("node-a,port-a,node-b,port-b\nnode-b,port-a,node-c,port-b\n").cables.size() == 2);
  CHECK(imported("Node 1,Port 1,Node 2,Port 2\nalice,p0,bob,p1\n").cables.size() == 1);
}

TEST_CASE("what a table leaves out is assumed aloud") {
  CHECK_THAT(imported("a,p0,b,p0\n").note, has_text("taken as 100G"));
  CHECK(cables_in("a,p0,b,p0\na,p1,b,p1,10G\n", 40 * kGigabit) == "a/p0 b/p0 40G; a/p1 b/p1 10G");
  const Topology switched = imported("a,p0,Switch-1,1,200G\nb,p0,Switch-1,2,200G\n");
  CHECK(switched.ranks() == 2);
  CHECK(switched.note == "Switch-1 is taken as a switch.");
  CHECK(imported("caf\xE9,p0,b,p0\n").nodes[0].name == "café");
  CHECK(imported("[[link]]\nends = [\"a\", \"b\"]\nspeed = \"1G\"\n").name == "TOML");
}

TEST_CASE("an impossible table is refused with the reason and the row") {
  const std::string first = "from,port,to,port,speed\nn1,p0,n2,p0,1G\n";
  const std::pair<std::string, const char*> cases[] = {
      {first + "n3,p0,N1,P0,1G", "row 3: port \"P0\" of n1 is used twice, here and in row 2"},
      {first + "n1,p0,n2,p0,1G", "row 3: port \"p0\" of n1 is used twice"},
      {first + "\nn2,p1,n2,p2,1G", "row 4: n2 is cabled to itself"},
      {first + "n3,p0,n4,p0,1G", "row 3: the wiring is disconnected: no cables lead from n3 to n1"},
      {first + "n2,p1,n3,p0,fast", "row 3: \"fast\" is not a speed"},
      {first + "n2,p1,n3,p0,100", "row 3: \"100\" is not a speed"},
      {"p0,n2,p1,100G", "row 1: a speed stands where a node or a port should"},
      {"n1,p0,n2,p0,2m", "row 1: \"2m\" looks like a length"},
      {first + "n3,p1", "row 3: it has no destination node"},
      {first + ",p1,n2,p1,1G", "row 3: it has no source node"},
      {"n1 a n2 b\nn2 x y z w", "row 2: cannot tell where the second node starts"},
      {"", "it lists no cables"},
      {std::string("PK\3\4\0\0", 6), "not a text file"},
  };
  for (const auto& one : cases) CHECK_THROWS_WITH(imported(one.first), has_text(one.second));
  std::string line;
  for (int i = 0; i < kMaxRanks; ++i)
    line += "h" + std::to_string(i) + ",h" + std::to_string(i + 1) + '\n';
  CHECK_THROWS_WITH(imported(line), has_text("row 256: the limit is 256 nodes"));
}

TEST_CASE("an MLX hostfile gives one cable for each pair of devices") {
  const std::string hosts = R"([{"ssh": "me@a", "rdma": [null, ["en1", "en2"], null]},
                                {"ssh": "b", "rdma": [["en3", "en4"], null, "en5"]},
                                {"ssh": "c", "ips": [], "rdma": [null, "en6", null]}])";
  CHECK(cables_in(hosts) == "a/en1 b/en3 80G; a/en2 b/en4 80G; b/en5 c/en6 80G");
  CHECK(cables_in(R"({"backend": "jaccl", "hosts": )" + hosts + "}", 40 * kGigabit) ==
        "a/en1 b/en3 40G; a/en2 b/en4 40G; b/en5 c/en6 40G");
  CHECK(cables_in(R"([{"ssh": "a", "ips": ["1"]}, {"ssh": "b", "ips": ["2", "3"]}, "c"])") ==
        "a/ b/ 80G; a/ b/ 80G; b/ c/ 80G; c/ a/ 80G");
}

TEST_CASE("a broken MLX hostfile is refused with the host") {
  const auto with = [](const std::string& a, const std::string& b) {
    return R"([{"ssh": "a", "rdma": )" + a + R"(}, {"ssh": "b", "rdma": )" + b + "}]";
  };
  const std::pair<std::string, const char*> cases[] = {
      {with(R"([null, "x"])", "[null, null]"), "a has 1 device(s) towards b, which has 0 back"},
      {with(R"([null, "x"])", R"(["x"])"), "host 1: \"rdma\" must be a list with one cell"},
      {with(R"(["y", "x"])", R"(["x", null])"), "a is cabled to itself"},
      {with("[null, 5]", R"(["x", null])"), "host 0: cell 1"},
      {with(R"([null, ["x", "x"]])", R"([["y", "z"], null])"), "used twice"},
      {R"(["a", "A"])", "host 1: A is listed twice"},
      {R"({"hosts": [{"ssh": "a"},]})", "not valid JSON: parse error at line 1"},
      {R"({"backend": "jaccl", "hosts": ["a", "b"]})", "\"rdma\" must be a list"},
  };
  for (const auto& one : cases) CHECK_THROWS_WITH(imported(one.first), has_text(one.second));
}
