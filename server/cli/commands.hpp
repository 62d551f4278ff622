// The program's commands. Each returns on success and throws otherwise.
#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "cli/restart.hpp"
#include "moraine/core/tensor.hpp"
#include "moraine/gguf/model.hpp"
#include "options/other_pc.hpp"
#include "options/settings.hpp"

namespace moraine::server {

struct plan_options {
  other_pc pc;
  bool remote = false;  ///< The model's name is one to pull, and it has not been.
  bool json = false;
};

struct check_options {
  bool json = false;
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

struct bench_options {
  std::optional<int> prompt;  ///< Tokens. Default: 4,096, or what the context leaves.
  int answer = 256;
  std::optional<std::filesystem::path> text;  ///< Whose end is the prompt.
  sampling drawing{};
  bool json = false;
};

struct perplexity_options {
  std::filesystem::path text;
  std::optional<int> chunks;
  std::optional<std::filesystem::path> save, against;
  bool json = false;
};

struct chat_options {
  std::optional<std::string> prompt;  ///< Is answered, after any text that is piped in, and then the chat ends.
  std::optional<std::string> system;
  std::vector<std::string> images;  ///< Files that go with the first message.
  bool lines = false;               ///< Each line of piped text is a message.
  boost::json::object request_defaults;
};

/// Returns after SIGINT, SIGTERM or SIGHUP. After a fault it replaces the process, or throws `device_lost`.
void serve(const model_settings& settings, const serve_options& options, const invocation& self);

/// Talks to the user, and may download. Returns the words of the command to run next, or none.
std::vector<std::string> first_run();

/// As an engine with these options would see it, and with the same warnings.
gguf::model open_with_companions(engine_options& options);

/// The model may be left empty.
void check(const model_settings& settings, const check_options& options);

void show_plan(const model_settings& settings, const plan_options& options);
void bench(const model_settings& settings, const bench_options& options);
void perplexity(const model_settings& settings, const perplexity_options& options);
void chat(const model_settings& settings, const chat_options& options);
void convert(const convert_options& options);
void write_logits(const model_settings& settings, const logits_options& options);

}  // namespace moraine::server
