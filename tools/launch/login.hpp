// The launcher's connection to one host: the remote shell, and the agent that it starts there.
#pragma once

#include <sys/types.h>

#include "tools/launch/session.hpp"

namespace meshccl::launch {

class Login {
 public:
  /// `rsh` replaces ssh unless it is empty.
  Login(std::string host, const std::string& rsh);
  Login(const Login&) = delete;
  Login& operator=(const Login&) = delete;
  ~Login();

  /// What the agent has sent. A failure of the login or the connection comes as a Failed message.
  std::vector<Message> receive();
  /// Only once the agent has said Hello.
  void send(const Message& message);
  void flush();
  void watch(os::Waiter& waiter, bool reads) const;
  /// The end of the connection is no failure from now on.
  void expect_end() { expects_end_ = true; }
  /// Ends the remote shell. An agent that outlives it then ends its ranks.
  void close();

  const std::string& host() const { return host_; }
  bool is_open() const { return shell_ != 0; }

 private:
  void read_complaints();
  /// Throws if the host has another version of meshccl.
  void read_greeting();
  std::string explain_end(int wait_status) const;

  std::string host_;
  std::string program_;  ///< The remote shell's name, for messages.
  pid_t shell_ = 0;
  os::Descriptor to_, from_, errors_;
  std::string complaints_;  ///< The end of what the remote shell wrote to stderr.
  std::string greeting_;    ///< What has come before the session, less its whole lines.
  std::optional<std::string> found_at_, found_version_;
  std::optional<Session> session_;
  os::Deadline greeting_deadline_;
  std::optional<int> wait_status_;
  bool drained_ = false, expects_end_ = false;
};

}  // namespace meshccl::launch
