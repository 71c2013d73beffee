// The Linux namespaces of a lab. On any other system each call throws.
//
// A lab has mount, network and process namespaces of its own, and a user namespace where that is
// the only way to get them. Everything in it, devices included, ends with its first process.
#pragma once

#include <sys/types.h>

#include <functional>
#include <string>

namespace meshccl::lab {

/// A lab's files, on a file system that only the lab sees.
inline const std::string kLabFolder = "/run/meshccl-lab";

/// Runs `body` as the first process of a new lab, then exits with its result.
[[noreturn]] void run_in_new_lab(const std::function<int()>& body);
/// Runs `body` in the lab of the `meshccl lab` process `owner`, then exits with its result.
[[noreturn]] void run_in_lab_of(pid_t owner, const std::function<int()>& body);

/// Starts an idle process that keeps one host's network, name and mounts.
pid_t start_keeper(const std::string& host_name);
/// Moves this process to the host of a keeper, named by its folder in /proc.
void enter_host(const std::string& keeper);
/// Runs `action` with a keeper's network, and so its /proc/sys/net, then returns to the lab's own.
void with_network_of(const std::string& keeper, const std::function<void()>& action);
/// Puts `file` in place of `target`, for the lab only.
void cover_file(const std::string& target, const std::string& file);

void write_file(const std::string& path, const std::string& text);

}  // namespace meshccl::lab
