// How a subcommand declares itself. Only main.cpp includes CLI11, which is slow to compile.
#pragma once

#include <functional>
#include <string>
#include <variant>
#include <vector>

namespace meshccl::tools {

/// `names` is in CLI11's form: "-n,--ranks" for an option, "shape" for a positional. A bool is a
/// flag. A positional list takes all that remains, including what follows "--".
struct Argument {
  std::string names;
  std::variant<bool*, int*, double*, std::string*, std::vector<std::string>*> value;
  std::string help;
  bool required = false;
};

struct Command {
  std::string name;
  std::string summary;
  std::vector<Argument> arguments;
  /// Owns what `arguments` point to, and returns the exit status. An exception is printed, and
  /// gives status 1.
  std::function<int()> run;
};

inline std::vector<Command (*)()>& command_makers() {
  static std::vector<Command (*)()> makers;
  return makers;
}

/// Each subcommand's file defines one of these at namespace scope.
struct Registration {
  explicit Registration(Command (*make)()) { command_makers().push_back(make); }
};

}  // namespace meshccl::tools
