// What the flags and a config file decide.
#pragma once

#include <boost/json/object.hpp>
#include <chrono>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "moraine/engine/engine.hpp"
#include "options/access.hpp"
#include "options/offer.hpp"
#include "options/values.hpp"

namespace moraine::server {

struct profile_options {
  bool off = false;                                ///< Nothing is read or written.
  std::optional<std::filesystem::path> given{};    ///< Must be usable, and comes before what was learned.
  std::optional<std::filesystem::path> initial{};  ///< Serves, if it can, until something has been learned.
  std::optional<std::filesystem::path> learned{};  ///< Default: a file for this model in the user's cache folder.
};

struct model_settings {
  engine_options engine{};
  profile_options profile{};
};

struct connection_limits {
  static constexpr std::uint32_t header_bytes = 32 * 1024;
  static constexpr std::uint64_t bodies_at_once = 8;  ///< All the input that is held, in multiples of `body_bytes`.
  static constexpr int messages_in_window = 1000;     ///< From one WebSocket.
  static constexpr std::chrono::seconds message_window{10};

  std::uint64_t body_bytes = std::uint64_t{32} << 20;  ///< Also of a WebSocket message.
  int connections = 512;
  std::chrono::seconds timeout{120};       ///< For a whole request to arrive, and for a reader to take anything.
  std::chrono::seconds socket_idle{3600};  ///< For a WebSocket that has no request open.
};

struct serve_options {
  std::string host = "127.0.0.1";
  std::uint16_t port = 8080;                             ///< 0 picks a free one.
  std::optional<std::string> model_id{};                 ///< Default: the file's name.
  std::optional<std::filesystem::path> models_folder{};  ///< Has further models that requests may name.
  boost::json::object request_defaults{};                ///< For the fields that a request leaves out.
  offer offered{};
  access_rules access{};
  bool opens_page = false;  ///< In the user's browser, once the model is ready.
  bool keyless = false;     ///< The user wants no API key, whatever the address.
  connection_limits limits{};
  std::optional<std::chrono::seconds> idle_unload{};
  std::uint64_t least_free_vram = 0;  ///< With less on any of its GPUs, the model is not loaded.
};

inline constexpr value_kind<int> parallel_value{"N", "a number from 1 to 64", parse_integer<1, 64>};
inline constexpr value_kind<std::vector<std::string>> hosts_value{
    "NAME[,NAME]", "host names such as my-pc or .example.com, or *", parse_hosts};
inline constexpr value_kind<std::vector<std::string>> origins_value{
    "ORIGIN[,ORIGIN]", "origins such as http://localhost:3000, or *", parse_origins};

}  // namespace moraine::server
