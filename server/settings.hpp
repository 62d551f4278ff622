// What the flags and a config file decide.
#pragma once

#include <boost/json/object.hpp>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "moraine/engine/engine.hpp"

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

struct serve_options {
  std::string host = "127.0.0.1";
  std::uint16_t port = 8080;               ///< 0 picks a free one.
  std::optional<std::string> model_id{};   ///< Default: the file's name.
  boost::json::object request_defaults{};  ///< For the fields that a request leaves out.
  bool expects_key = false;                ///< The user counts on an API key, so only loopback is safe.
};

}  // namespace moraine::server
