// A GPU fault poisons the process, so the server recovers by running its program again.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace moraine::server {

inline constexpr int max_restarts = 3;
inline constexpr std::chrono::minutes restart_window{10};

/// The hidden flag in which a server hands its successor the times of the recent restarts.
inline constexpr std::string_view restarts_flag = "--restarted-at";

/// How this process came to run.
struct invocation {
  std::filesystem::path program{};
  std::vector<std::string> arguments{};
  std::vector<int> restarts{};  ///< In seconds of the steady clock, which all processes share.
};

/// The arguments with which to carry on at `port`. Empty if there have been too many restarts of late.
inline std::optional<std::vector<std::string>> restart_arguments(const invocation& self, std::uint16_t port,
                                                                 std::chrono::seconds now) {
  const auto recent = [&](int time) { return now - std::chrono::seconds(time) < restart_window; };
  if (std::ranges::count_if(self.restarts, recent) >= max_restarts) return std::nullopt;
  std::string times = std::string(restarts_flag) + '=';
  for (const int time : self.restarts) {
    if (recent(time)) times += std::to_string(time) + ',';
  }
  std::vector<std::string> arguments = self.arguments;
  if (arguments.back().starts_with(restarts_flag)) arguments.resize(arguments.size() - 2);
  arguments.push_back("--port=" + std::to_string(port));
  arguments.push_back(times + std::to_string(now.count()));
  return arguments;
}

}  // namespace moraine::server
