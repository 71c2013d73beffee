// The meshccl command: parses the arguments and runs one subcommand.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdio>

#include "tools/command.hpp"

namespace meshccl::tools {
namespace {

struct AddArgument {
  CLI::App& app;
  const Argument& argument;

  CLI::Option* operator()(bool* value) const {
    return app.add_flag(argument.names, *value, argument.help);
  }
  // An option that is a list takes one word each time it is given.
  CLI::Option* operator()(std::vector<std::string>* value) const {
    return app.add_option(argument.names, *value, argument.help)
        ->allow_extra_args(argument.names.front() != '-');
  }
  template <class T>
  CLI::Option* operator()(T* value) const {
    return app.add_option(argument.names, *value, argument.help)->capture_default_str();
  }
};

// The words after "--" are another program's, so CLI11, which unpacks "[a,b]", never sees them.
void pass_on(const Command& command, char** first, char** last) {
  for (const Argument& argument : command.arguments) {
    auto* const* list = std::get_if<std::vector<std::string>*>(&argument.value);
    if (list != nullptr && argument.names.front() != '-') {
      (*list)->insert((*list)->end(), first, last);
      return;
    }
  }
  throw std::invalid_argument("it takes nothing after \"--\"; see --help");
}

int run_command(int argc, char** argv) {
  std::vector<Command> commands;
  for (const auto make : command_makers()) commands.push_back(make());
  std::sort(commands.begin(), commands.end(),
            [](const Command& a, const Command& b) { return a.name < b.name; });
  char** const end = argv + argc;
  char** const dashes =
      std::find_if(argv, end, [](const char* word) { return std::string_view(word) == "--"; });
  const bool has_rest = end - dashes > 1;

  CLI::App app("Collective communication for directly cabled clusters", "meshccl");
  app.set_version_flag("--version", "meshccl " MESHCCL_VERSION);
  app.require_subcommand(1);
  for (const Command& command : commands) {
    CLI::App* sub = app.add_subcommand(command.name, command.summary);
    if (command.summary.empty()) sub->group("");  // It is not for users, so --help leaves it out.
    for (const Argument& argument : command.arguments) {
      const bool is_list = std::holds_alternative<std::vector<std::string>*>(argument.value);
      std::visit(AddArgument{*sub, argument}, argument.value)
          ->required(argument.required && !(is_list && has_rest));
    }
  }
  if (argc == 1) {
    std::fputs(app.help().c_str(), stderr);
    return 2;
  }
  try {
    app.parse(static_cast<int>(dashes - argv), argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  const Command& command = *std::find_if(commands.begin(), commands.end(), [&](const Command& c) {
    return app.got_subcommand(c.name);
  });
  try {
    if (has_rest) pass_on(command, dashes + 1, end);
    return command.run();
  } catch (const std::exception& error) {
    std::fflush(stdout);
    std::fprintf(stderr, "meshccl %s: %s\n", command.name.c_str(), error.what());
    return 1;
  }
}

}  // namespace

}  // namespace meshccl::tools

int main(int argc, char** argv) { return meshccl::tools::run_command(argc, argv); }
