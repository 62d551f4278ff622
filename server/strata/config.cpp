#include "strata/config.hpp"

#include <boost/json/parser.hpp>

#include "options/text_file.hpp"
#include "strata/translation.hpp"

namespace moraine::server::strata {
namespace {

/// Keys whose value is a name, a path or a secret. The word "true" is never what they mean.
constexpr auto text_keys = std::to_array<std::string_view>(
    {"api_key", "STRATA_API_KEY", "allowed_hosts", "STRATA_ALLOWED_HOSTS", "trusted_origins", "cors_origins", "host",
     "model_name", "cwd", "tokenizer", "expert_profile_save", "slot_save_path"});

/// Entries, separated by spaces, that Moraine lacks, and what follows from that.
struct omission {
  std::string_view names;
  std::string_view consequence;
};

/// Without these the model would be another one.
constexpr std::array refused{
    omission{"--control-vector --control-vector-scaled", "Moraine applies no control vectors"},
    omission{"--embd-gguf", "Moraine reads the token embedding from the model"},
    omission{"--rope-freq-base --yarn-ext-factor --yarn-attn-factor --yarn-beta-fast --yarn-beta-slow",
             "Moraine sets only YaRN's factor"},
};

constexpr std::array warned{
    omission{"before_load mcp_servers mcpServers", "Moraine runs no program that a config names, and offers no tools"},
    omission{"answer_room effort_position repeat_stop_tokens reasoning_close_retry "
             "reasoning_loop_recovery env_to_user",
             "Moraine never rewrites a prompt or steers an answer, so answers may differ"},
    omission{"max_queue queue_timeout", "Moraine queues up to 64 requests, for as long as their clients wait"},
    omission{"vram_elastic", "Moraine gives its memory back only as a whole, with /unload or --idle-unload"},
    omission{"--ram-keep-gib", "Moraine uses the RAM that is free, unless --ram limits it"},
};

json::value parse_config(const fs::path& path) {
  const std::string text = read_text_file(path, "a config");
  json::parser parser;
  boost::system::error_code failure;
  const std::size_t read = parser.write(text, failure);
  if (failure) {
    const auto line = 1 + std::ranges::count(text.substr(0, read), '\n');
    throw damaged_file(message(path.string(), ": line ", line, ": not valid JSON in UTF-8 (", failure.message(), ")"));
  }
  json::value document = parser.release();
  if (!document.is_object()) throw damaged_file(path.string() + ": a config must be a JSON object");
  return document;
}

/// Takes the listed entries, and calls `act` for those that ask for something.
template <class Act>
void for_each_present(strata_entries& entries, std::span<const omission> omissions, Act act) {
  for (const auto& [names, consequence] : omissions) {
    std::istringstream list{std::string(names)};
    for (std::string name; list >> name;) {
      const auto value = entries.take(name);
      if (value && (name.starts_with("--") || !is_off(*value))) act(name, consequence);
    }
  }
}

}  // namespace

translation::translation(const strata_source& source, const json::value& document, model_settings& model,
                         serve_options& serving)
    : source_(source), config_(document), model_(model), wanted_(model.engine.wishes), serving_(serving) {
  for (const auto& [key, value] : config_.object()) {
    if (key.starts_with('-')) throw bad_request(quote(key), "is a flag, and belongs in args");
    add_key(key, value);
  }
  for (const std::string list : {"args", "user_args"}) {
    if (!entries_.take(list)) continue;
    const json::array* given = config_.find(list)->if_array();
    if (!given) throw bad_request(list, "must be an array");
    std::vector<std::string> words;
    std::ranges::transform(*given, std::back_inserter(words), as_flag_value);
    add_strata_flags(entries_, list, words);
  }
  // A config's `env` is added to the environment of Strata's engine.
  const auto added = config_.optional<json_field>("env");
  for (const char* name : strata_variables) {
    if (const auto set = source.environment.find(name); set != source.environment.end()) {
      entries_.set(name, set->second);
    } else if (const json::value* value = added ? added->find(name) : nullptr) {
      add_key(name, *value);
    }
  }
  folder_ = entries_.take("cwd").value_or("");
}

std::vector<std::string> translation::run() {
  refuse_other_models();
  read_files();
  read_vision();
  read_profiles();
  read_devices();
  read_memory();
  read_rope();
  read_sequences();
  read_drafts();
  read_serving();
  read_unloading();
  read_access();
  read_answers();
  report_the_rest();
  return std::move(notes_);
}

void translation::add_key(std::string_view name, const json::value& value) {
  if (std::ranges::find(text_keys, name) != text_keys.end()) {
    if (value == false) return;
    const auto is_text = [](const json::value& each) { return each.is_string() || (each.is_int64() && each != 0); };
    if (value.is_array() ? !std::ranges::all_of(value.get_array(), is_text) : !is_text(value) && !value.is_null()) {
      throw bad_request(std::string(name), "must be a string, or false for none");
    }
  }
  if (!value.is_null()) entries_.set(name, as_flag_value(value));
}

void translation::refuse_other_models() {
  if (const auto backend = entries_.take("backend"); backend && *backend != "cuda" && !given("--device")) {
    throw bad_request("backend", quote(*backend) + " is not supported; use --device cpu or an NVIDIA GPU's number");
  }
  if (const auto family = entries_.take("arch"); family && *family != "qwen4exp" && !given("--model")) {
    throw bad_request("arch", quote(*family) + " is not supported in a config; name the model with --model");
  }
  for_each_present(entries_, refused, [](const std::string& name, std::string_view consequence) {
    throw bad_request(name, message(consequence, ", so answers would differ; remove it from the config to go on"));
  });
}

void translation::report_the_rest() {
  for_each_present(entries_, warned,
                   [this](const std::string& name, std::string_view consequence) { warn(name, consequence); });
  std::string names;
  for (const auto& [name, value] : entries_.remaining()) {
    const std::string shown = quote(name);
    names += ' ' + shown.substr(1, shown.size() - 2);
  }
  if (!names.empty()) notes_.push_back("note: ignored" + names);
}

}  // namespace moraine::server::strata

namespace moraine::server {

std::vector<std::string> apply_strata_config(const strata_source& source, model_settings& model,
                                             serve_options& serving) {
  const json::value document = strata::parse_config(source.file);
  try {
    return strata::translation(source, document, model, serving).run();
  } catch (const bad_request& mistake) {
    throw error(detail::message(source.file.string(), ": ", mistake.what()));
  }
}

}  // namespace moraine::server
