#include "strata/config.hpp"

#include <boost/json/parser.hpp>

#include "api/dialect.hpp"
#include "api/fields.hpp"
#include "moraine/engine/decode/sampler.hpp"
#include "options/text_file.hpp"
#include "strata/entries.hpp"

namespace moraine::server {
namespace {

namespace fs = std::filesystem;
namespace json = boost::json;
using detail::message;
using detail::quote;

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
    omission{"vision --vision", "Moraine refuses requests with pictures"},
    omission{"answer_room effort_position repeat_stop_tokens reasoning_close_retry "
             "reasoning_loop_recovery env_to_user",
             "Moraine never rewrites a prompt or steers an answer, so answers may differ"},
    omission{"max_queue queue_timeout", "Moraine queues up to 64 requests, for as long as their clients wait"},
    omission{"vram_elastic", "Moraine gives its memory back only as a whole, with /unload or --idle-unload"},
    omission{"--ram-keep-gib", "Moraine uses the RAM that is free, unless --ram limits it"},
};

/// The values with which a key asks for nothing.
bool is_off(std::string_view value) { return value.empty() || value == "false" || value == "0" || value == "{}"; }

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

class translation {
 public:
  translation(const strata_source& source, const json::value& document, model_settings& model, serve_options& serving)
      : source_(source), config_(document), model_(model), wanted_(model.engine.wishes), serving_(serving) {
    for (const auto& [key, value] : config_.object()) {
      if (key.starts_with('-')) throw bad_request(quote(key), "is a flag, and belongs in args");
      if (!value.is_null()) entries_.set(key, as_flag_value(value));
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
    const auto added = config_.optional<fields>("env");
    for (const char* name : strata_variables) {
      if (const auto set = source.environment.find(name); set != source.environment.end()) {
        entries_.set(name, set->second);
      } else if (const json::value* value = added ? added->find(name) : nullptr) {
        entries_.set(name, as_flag_value(*value));
      }
    }
    folder_ = entries_.take("cwd").value_or("");
  }

  std::vector<std::string> run() {
    refuse_other_models();
    read_files();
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

 private:
  bool given(const std::string& our_flag) const { return source_.given.contains(our_flag); }

  /// Sets `target` from the entry `name`, unless the command line has `our_flag`.
  template <class Target, class T>
  void honour(const std::string& name, value_kind<T> kind, const std::string& our_flag, Target& target) {
    if (given(our_flag)) {
      entries_.take(name);
    } else if (const auto value = entries_.take(name, kind)) {
      const T& chosen = *value;
      target = chosen;
    }
  }

  std::optional<std::uint64_t> take_mebibytes(const std::string& name) {
    const auto amount = entries_.take(name, amount_value);
    return amount ? std::optional(*amount * detail::mib) : std::nullopt;
  }

  void warn(const std::string& name, std::string_view consequence) {
    notes_.push_back(message("warning: ignored ", name, ": ", consequence));
  }

  fs::path resolve(const std::string& written) const {
    const fs::path path = local_path(written, source_.drives);
    return path.is_absolute() ? path : source_.file.parent_path() / local_path(folder_, source_.drives) / path;
  }

  /// For a file that Moraine can do without.
  std::optional<fs::path> take_optional_path(const std::string& name) {
    const auto written = entries_.take(name);
    try {
      if (written && !is_off(*written)) return resolve(*written);
    } catch (const unsupported& failure) {
      notes_.push_back(message("note: ignored ", name, ": ", failure.what()));
    }
    return std::nullopt;
  }

  void refuse_other_models() {
    if (const auto backend = entries_.take("backend"); backend && *backend != "cuda" && !given("--device")) {
      throw bad_request("backend", quote(*backend) + " is not supported; use --device cpu or an NVIDIA GPU's number");
    }
    if (const auto family = entries_.take("arch"); family && *family != "qwen4exp" && !given("--model")) {
      throw bad_request("arch", quote(*family) + " is not supported in a config; name the model with --model");
    }
    for_each_present(refused, [](const std::string& name, std::string_view consequence) {
      throw bad_request(name, message(consequence, ", so answers would differ; remove it from the config to go on"));
    });
  }

  void read_files() {
    const auto native = entries_.take("--native");
    if (!given("--model")) {
      if (!native || native->empty()) throw bad_request("args", "has no --native FILE; name the GGUF with --model");
      try {
        model_.engine.model = resolve(*native);
      } catch (const unsupported& failure) {
        throw bad_request("--native", message(failure.what(), "; name the GGUF with --model"));
      }
    }
    // The template in that folder belongs to the config's model.
    if (given("--model") || given("--chat-template")) return;
    if (const auto folder = take_optional_path("tokenizer")) {
      std::error_code absent;
      const fs::path file = *folder / "chat_template.jinja";
      const bool found = exists(file, absent);
      if (found) model_.engine.chat_template = file;
      notes_.push_back(found ? "note: the chat template is " + file.string()
                             : "note: ignored tokenizer: there is no " + file.string());
    }
  }

  void read_profiles() {
    if (const auto path = take_optional_path("--expert-profile"); path && !given("--expert-profile")) {
      std::error_code absent;
      if (exists(*path, absent)) {
        model_.profile.initial = path;
      } else {
        notes_.push_back("note: ignored --expert-profile: there is no " + path->string());
      }
    }
    model_.profile.learned = take_optional_path("expert_profile_save");
    constexpr value_kind<double> minutes_value{"", "minutes, from 0 to 100000", parse_number<0.0, 1e5>};
    if (const auto minutes = entries_.take("expert_profile_save_every", minutes_value)) {
      model_.engine.ranking_interval =
          std::chrono::ceil<std::chrono::milliseconds>(std::chrono::duration<double, std::ratio<60>>(*minutes));
      if (*minutes == 0) model_.engine.ranking_interval.reset();
    }
  }

  void read_devices() {
    // Strata's server appends its keys to `args`, so a key wins over its flag.
    for (const auto* name : {"--gpu", "gpu"}) honour(name, devices_value, "--device", wanted_.devices);
    for (const auto* name : {"--layer-split", "layer_split"}) {
      honour(name, split_value, "--layer-split", wanted_.layer_split);
    }
    if (!given("--device") && !wanted_.vram.empty() && !wanted_.devices.empty() &&
        wanted_.devices.size() != wanted_.vram.size()) {
      wanted_.devices.clear();
      notes_.emplace_back("note: ignored gpu: --vram describes another number of GPUs");
    }
    const std::size_t cards = std::max(wanted_.devices.size(), wanted_.vram.size());
    if (!given("--layer-split") && !wanted_.layer_split.empty() && wanted_.layer_split.size() + 1 != cards) {
      wanted_.layer_split.clear();
      notes_.emplace_back("note: ignored the layer split, which is for another number of GPUs");
    }
    // Strata's host thread computes too.
    constexpr value_kind<int> workers_value{"", "a number from 0 to 1023", parse_integer<0, 1023>};
    const int workers = entries_.take("--pool-workers", workers_value).value_or(0);
    if (workers > 0 && !given("--threads")) wanted_.threads = workers + 1;
  }

  void read_memory() {
    honour("--max-context", count_value, "--context", wanted_.context);
    honour("--kv", kv_value, "--kv", wanted_.kv);
    honour("--kv-resident", amount_value, "--kv-resident", wanted_.kv_resident);

    auto reserve = take_mebibytes("--vram-reserve-mib");
    if (wanted_.devices.size() > 1) reserve = std::max(reserve, take_mebibytes("--vram-reserve-later-mib"));
    if (!given("--vram-reserve")) wanted_.vram_reserve = reserve;
    for (const auto* name : {"STRATA_MEMORY_LIMIT_MIB", "--memory-limit-mib"}) {
      if (const auto limit = take_mebibytes(name); limit > 0U && !given("--ram")) wanted_.ram = limit;
    }

    constexpr value_kind<int> chunk_value{
        "", "auto or a number of tokens",
        [](std::string_view text) { return text == "auto" || text.starts_with("auto:") ? 0 : parse_integer<0>(text); }};
    const int chunk = entries_.take("--prefill", chunk_value).value_or(0);
    if (chunk > 0 && !given("--prefill-batch")) wanted_.prefill_batch = chunk;

    constexpr value_kind<int> cache_value{"", "auto or a number of experts", [](std::string_view text) {
                                            return text == "auto" ? -1 : parse_integer<0>(text);
                                          }};
    for (const auto* name : {"--expert-cache", "expert_cache"}) {
      if (const auto count = entries_.take(name, cache_value)) {
        model_.caps.vram_experts = *count < 0 ? std::nullopt : count;
      }
    }
    constexpr value_kind<double> budget_value{"", "a number of GiB", parse_number<0.0, 1e6>};
    if (const double budget = entries_.take("--resident-budget-gib", budget_value).value_or(0); budget > 0) {
      model_.caps.ram_bytes = static_cast<std::uint64_t>(budget * 1024 * detail::mib);
    }
  }

  void read_rope() {
    constexpr value_kind<double> share_value{"", "a number from 1/64 to 1", parse_number<1.0 / 64, 1.0>};
    const std::string scaling = entries_.take("--rope-scaling").value_or("");
    const auto share = entries_.take("--rope-freq-scale", share_value);
    const double factor = entries_.take("--rope-scale", yarn_value).value_or(1 / share.value_or(1));
    const std::string trained = entries_.take("--yarn-orig-ctx").value_or("0");
    if (given("--yarn") || scaling == "none" || factor == 1) return;
    if (scaling != "yarn") throw bad_request("--rope-scaling", "only yarn is supported; use --yarn FACTOR");
    if (trained != "0" && trained != "262144") {
      throw bad_request("--yarn-orig-ctx", "Moraine stretches the model's trained context; use --yarn FACTOR");
    }
    wanted_.yarn_factor = factor;
  }

  void read_sequences() {
    // Here the flag wins over the key, and 0 stands for one.
    constexpr value_kind<int> slots_value{"", "a number from 0 to 64", parse_integer<0, 64>};
    for (const auto* name : {"parallel", "--slots", "--batch"})
      honour(name, slots_value, "--parallel", wanted_.sequences);
    wanted_.sequences = std::max(wanted_.sequences, 1);
    const auto parked = take_mebibytes("--conversation-cache-mib");
    if (parked && !given("--prefix-ram")) wanted_.prefix_ram = parked;
    if (const auto folder = take_optional_path("slot_save_path"); folder && !given("--prefix-dir")) {
      model_.engine.prefix_folder = *folder / "moraine";
      notes_.push_back("note: conversations are kept in " + model_.engine.prefix_folder->string());
    }
  }

  void read_drafts() {
    const auto window = entries_.take("--spec", amount_value);
    const auto wish = entries_.take("mtp");
    const auto head = take_optional_path("--mtp");
    if (given("--draft")) return;
    wanted_.drafts = window.value_or(2) > 1;
    wanted_.draft_head = wish != "false";
    if (window > 1) notes_.emplace_back("note: --spec only turns drafts on; their number is chosen at each step");
    if (!head) return;
    std::error_code absent;
    if (head->extension() == ".gguf" && is_regular_file(*head, absent)) {
      model_.engine.draft_head = head;
    } else {
      notes_.emplace_back("note: ignored --mtp: Moraine reads the draft head from an mtp-*.gguf beside the model");
    }
  }

  void read_serving() {
    honour("host", host_value, "--host", serving_.host);
    honour("port", port_value, "--port", serving_.port);
    if (auto name = entries_.take("model_name"); name && !name->empty()) serving_.model_id = std::move(name);
    constexpr value_kind<int> body_value{"", "a number above 0", parse_integer<1>};
    if (const auto size = entries_.take("STRATA_MAX_BODY_MIB", body_value); size && !given("--max-body")) {
      serving_.limits.body_bytes = *size * detail::mib;
    }
  }

  void read_unloading() {
    model_.engine.start_unloaded = !is_off(entries_.take("lazy_load").value_or(""));
    constexpr value_kind<double> seconds_value{"", "seconds, from 0 to 1000000", parse_number<0.0, 1e6>};
    if (const auto seconds = entries_.take("idle_unload_s", seconds_value); seconds > 0 && !given("--idle-unload")) {
      serving_.idle_unload = std::chrono::ceil<std::chrono::seconds>(std::chrono::duration<double>(*seconds));
    }
    serving_.least_free_vram = take_mebibytes("min_free_vram_mib").value_or(0);
  }

  void read_access() {
    access_rules& rules = serving_.access;
    for (const std::string name : {"STRATA_API_KEY", "api_key"}) {
      const auto keys = entries_.take(name);
      if (!keys || serving_.keyless || !rules.keys.empty() || (name == "api_key" && keys->empty())) continue;
      serving_.keyless = *keys == "none";
      if (!serving_.keyless) rules.keys = parse_keys(*keys, message(source_.file.string(), ": ", name));
    }
    const auto extend = [&](std::vector<std::string>& list, const char* name, auto kind) {
      if (auto more = entries_.take(name, kind)) std::ranges::move(*more, std::back_inserter(list));
    };
    for (const auto* name : {"STRATA_ALLOWED_HOSTS", "allowed_hosts"}) extend(rules.hosts, name, hosts_value);
    for (const auto* name : {"trusted_origins", "cors_origins"}) extend(rules.origins, name, origins_value);
  }

  void read_answers() {
    json::object& defaults = serving_.request_defaults;
    if (const auto sampling = config_.optional<fields>("sampling")) {
      entries_.take("sampling");
      constexpr std::array known{"temperature",
                                 "top_k",
                                 "top_p",
                                 "min_p",
                                 "presence_penalty",
                                 "frequency_penalty",
                                 "repeat_penalty",
                                 "seed",
                                 "repetition_penalty"};
      detail::sampling_values{}.with(read_sampling(*sampling));
      for (const auto& [name, value] : sampling->object()) {
        if (std::ranges::find(known, name) == known.end()) {
          warn("sampling " + quote(name), "Moraine has no such default, so answers may differ");
        } else {
          // Of a request's two spellings this one gives way.
          defaults[name == "repeat_penalty" ? "repetition_penalty" : name] = value;
        }
      }
    }
    for (const auto* name : {"reasoning_effort", "--reasoning-effort"}) {
      if (const auto effort = entries_.take(name, value_kind<std::string>{"", "a level such as low", parse_word})) {
        defaults["reasoning_effort"] = *effort;
        const boost::json::value alone = boost::json::object{{name, *effort}};
        read_effort(fields(alone), name);  // Or else every chat would be refused.
      }
    }
    if (const auto budget = entries_.take("reasoning_budget_tokens", amount_value); budget > 0) {
      defaults["reasoning_budget_tokens"] = *budget;
    }
    if (!is_off(entries_.take("return_progress").value_or(""))) defaults["return_progress"] = true;
    if (entries_.take("--eos-ids").value_or("248044,248046") != "248044,248046") {
      warn("--eos-ids", "answers end at the model's own end tokens");
    }
    for (const auto* name : {"--adapt-every", "--adapt-swaps", "--prompt-cache"}) {
      const auto found = entries_.remaining().find(name);
      if (found == entries_.remaining().end() || (found->second != "0" && found->second != "100000")) continue;
      entries_.take(name);
      if (!wanted_.deterministic) warn(name, "the caches stay on; --deterministic makes the text repeat");
    }
    std::error_code absent;
    if (const auto shared = fs::path(source_.file).replace_extension(".shared-settings.json"); exists(shared, absent)) {
      warn(shared.filename().string(), "its chat defaults do not apply, so answers may differ");
    }
  }

  /// Takes the listed entries, and calls `act` for those that ask for something.
  template <class Act>
  void for_each_present(std::span<const omission> omissions, Act act) {
    for (const auto& [names, consequence] : omissions) {
      std::istringstream list{std::string(names)};
      for (std::string name; list >> name;) {
        const auto value = entries_.take(name);
        if (value && (name.starts_with("--") || !is_off(*value))) act(name, consequence);
      }
    }
  }

  void report_the_rest() {
    for_each_present(warned,
                     [this](const std::string& name, std::string_view consequence) { warn(name, consequence); });
    std::string names;
    for (const auto& [name, value] : entries_.remaining()) {
      const std::string shown = quote(name);
      names += ' ' + shown.substr(1, shown.size() - 2);
    }
    if (!names.empty()) notes_.push_back("note: ignored" + names);
  }

  const strata_source& source_;
  fields config_;
  model_settings& model_;
  wishes& wanted_;
  serve_options& serving_;
  strata_entries entries_;
  std::string folder_;  ///< Where relative paths start, itself relative to the config's folder.
  std::vector<std::string> notes_;
};

}  // namespace

std::vector<std::string> apply_strata_config(const strata_source& source, model_settings& model,
                                             serve_options& serving) {
  const json::value document = parse_config(source.file);
  try {
    return translation(source, document, model, serving).run();
  } catch (const bad_request& mistake) {
    throw error(message(source.file.string(), ": ", mistake.what()));
  }
}

}  // namespace moraine::server
