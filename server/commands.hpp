// The program's commands. Each returns on success and throws otherwise.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "moraine/core/tensor.hpp"
#include "moraine/engine/engine.hpp"

namespace moraine::server {

struct serve_options {
  std::string host = "127.0.0.1";
  std::uint16_t port = 8080;  ///< 0 picks a free one.
};

struct convert_options {
  std::filesystem::path folder;
  std::filesystem::path out;
  format_id type = format_id::q8_0;
};

struct logits_options {
  std::filesystem::path tokens;
  std::filesystem::path out;
  std::optional<int> last;
};

/// Returns after SIGINT or SIGTERM.
void serve(const engine_options& model, const serve_options& options);

void chat(const engine_options& model);
void convert(const convert_options& options);
void write_logits(const engine_options& model, const logits_options& options);

}  // namespace moraine::server
