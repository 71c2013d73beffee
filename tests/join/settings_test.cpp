#include "lib/join/launcher.hpp"
#include "tests/join/environment.hpp"
#include "tests/support/catch.hpp"

namespace meshccl {
namespace {

using testing::OnlyVariables;

control::Settings settings_from(std::initializer_list<std::string> lines) {
  const OnlyVariables variables(lines);
  return control::read_settings();
}

control::Invitation invitation_from(std::initializer_list<std::string> lines) {
  const OnlyVariables variables(lines);
  return join::invitation_from_env(control::read_settings());
}

TEST_CASE("settings are read in any case, and an empty one is unset") {
  const control::Settings settings = settings_from(
      {"MESHCCL_ALGORITHM=Packed", "MESHCCL_TRANSPORT= tcp\r", "MESHCCL_REPRODUCIBLE=true",
       "MESHCCL_TOPOLOGY=", "MESHCCL_LOG=", "MESHCCL_PEER_TIMEOUT=1.5",
       "MESHCCL_IGNORE=wl*, eth2"});
  CHECK(settings.algorithm == Algorithm::Packed);
  CHECK(settings.transport == control::TransportKind::Tcp);
  CHECK(settings.reproducible);
  CHECK(settings.topology.empty());
  CHECK(settings.log == LogLevel::Warn);
  CHECK(settings.peer_timeout.count() == 1500);
  CHECK(settings.ignore == std::vector<std::string>{"wl*", "eth2"});
  CHECK(settings.join_timeout == std::chrono::seconds(90));
  CHECK(settings_from({"MESHCCL_TIMEOUT=10m"}).join_timeout == std::chrono::minutes(10));
  CHECK(settings_from({"MESHCCL_TIMEOUT=250 ms"}).timeout.count() == 250);
}

TEST_CASE("a bad setting is named, with what it takes") {
  CHECK_THROWS_WITH(settings_from({"MESHCCL_ALGORITHM=star"}), has_text("auto|ring|tree"));
  for (const std::string line :
       {"MESHCCL_TIMEOUT=-1", "MESHCCL_TIMEOUT=soon", "MESHCCL_TIMEOUT=1e9", "MESHCCL_TIMEOUT=.",
        "MESHCCL_TIMEOUT=99999999999999999999h", "MESHCCL_PEER_TIMEOUT=0", "MESHCCL_SIZE=257",
        "MESHCCL_SIZE=2x", "MESHCCL_REPRODUCIBLE=2", "MESHCCL_PROVIDER=psm"}) {
    CHECK_THROWS_WITH(settings_from({line}), has_text(line.substr(0, line.find('='))));
  }
}

TEST_CASE("the token is never shown, and a misspelt setting gets a hint") {
  for (const control::SettingInfo& row :
       control::describe_settings(settings_from({"MESHCCL_TOKEN=hunter2"}))) {
    CHECK(row.value != "hunter2");
  }
  const OnlyVariables variables({"MESHCCL_ALGO=ring", "MESHCCL_TRANSPROT=tcp", "MESHCCL_BUILD=x",
                                 "MESHCCL_LAB_HOST=a", "MESHCCL_LOG=info"});
  const std::vector<std::string> hints = control::misspelt_settings();
  REQUIRE(hints.size() == 2);
  CHECK_THAT(hints[0], has_text("did you mean MESHCCL_ALGORITHM"));
  CHECK_THAT(hints[1], has_text("did you mean MESHCCL_TRANSPORT"));
}

TEST_CASE("each launcher's variables give the rank and the size") {
  for (const auto& names : {std::array<std::string, 2>{"RANK", "WORLD_SIZE"},
                            {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
                            {"PMI_RANK", "PMI_SIZE"},
                            {"MLX_RANK", "MESHCCL_SIZE"},
                            {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"}}) {
    const control::Invitation invitation =
        invitation_from({names[0] + "=2", names[1] + "=5", "MESHCCL_ROOT=[fd00::1]:77"});
    CHECK((invitation.rank == 2 && invitation.size == 5));
    CHECK((invitation.host == "fd00::1" && invitation.port == 77));
  }
  CHECK(invitation_from({"SLURM_PROCID=0", "SLURM_STEP_NUM_TASKS=1", "RANK=", "PMI_RANK=3",
                         "PMI_SIZE=4", "MESHCCL_ROOT=a:1"})
            .rank == 3);
  CHECK(invitation_from({"MESHCCL_SIZE=3", "MESHCCL_ROOT=a:1"}).rank == control::kAnyRank);
}

TEST_CASE("under torchrun the root takes the next port") {
  const auto port_with = [](const std::string& line) {
    return invitation_from({"RANK=0", "WORLD_SIZE=2", "MASTER_ADDR=a", "MASTER_PORT=29500", line})
        .port;
  };
  CHECK(port_with("LOCAL_RANK=0") == 29500);
  CHECK(port_with("TORCHELASTIC_USE_AGENT_STORE=True") == 29501);
  CHECK(port_with("MESHCCL_ROOT=b:4000") == 4000);
}

TEST_CASE("an incomplete or impossible job is refused at once") {
  CHECK_THROWS_WITH(invitation_from({}), has_text("describes no job"));
  CHECK_THROWS_WITH(invitation_from({"RANK=0"}), has_text("WORLD_SIZE is not"));
  CHECK_THROWS_WITH(invitation_from({"RANK=2", "WORLD_SIZE=2"}), has_text("rank 2 is outside"));
  CHECK_THROWS_WITH(invitation_from({"RANK=0", "WORLD_SIZE=257"}), has_text("1 to 256 ranks"));
  CHECK_THROWS_WITH(invitation_from({"PMI_RANK=0", "PMI_SIZE=2"}),
                    has_text("MESHCCL_ROOT=HOST:PORT"));
  for (const char* root : {"host", ":1", "host:", "host:70000", "fd00::1"}) {
    CHECK_THROWS_WITH(join::parse_root(root), has_text("MESHCCL_ROOT"));
  }
  CHECK(invitation_from({"RANK=0", "WORLD_SIZE=1"}).size == 1);
}

}  // namespace
}  // namespace meshccl
