#include "cli/llama_flags.hpp"

#include <boost/json/parse.hpp>
#include <filesystem>
#include <format>

#include "cli/llama_table.hpp"
#include "cli/usage.hpp"
#include "moraine/os/process.hpp"
#include "moraine/text/utf8.hpp"
#include "options/access.hpp"
#include "options/text_file.hpp"

namespace moraine::server::llama {
namespace {

std::vector<std::string> words_of(std::string_view list) {
  std::istringstream words{std::string(list)};
  return {std::istream_iterator<std::string>(words), {}};
}

bool is_among(std::string_view word, std::string_view list) { return std::ranges::count(words_of(list), word) > 0; }
bool is_yes(std::string_view word) { return is_among(word, "on enabled true 1"); }
bool is_no(std::string_view word) { return is_among(word, "off disabled false 0"); }

const flag* find_flag(std::string name) {
  std::ranges::replace(name, '_', '-');
  const auto* found = std::ranges::find_if(flags, [&](const flag& each) { return is_among(name, each.names); });
  return found == flags.end() ? nullptr : found;
}

constexpr value_kind<double> any_number{"", "a number", parse_number<-1e30, 1e30>};
constexpr value_kind<int> any_integer{"", "a whole number", parse_integer<std::numeric_limits<int>::min()>};

/// Of the least precise of our formats that is at least as precise.
constexpr value_kind<int> cache_bits{"", "a type such as f16, q8_0 or q4_0", [](std::string_view type) {
                                       return is_among(type, "f32 f16 bf16")       ? std::optional(16)
                                              : is_among(type, "q8_0 q5_0 q5_1")   ? std::optional(8)
                                              : is_among(type, "q4_0 q4_1 iq4_nl") ? std::optional(4)
                                                                                   : std::nullopt;
                                     }};

/// A flag or a variable, as the user wrote it.
struct use {
  std::string name, value;

  template <class T>
  T as(value_kind<T> kind) const {
    return value_of(name, value, kind);
  }
};

class translator {
 public:
  translator(const own_flags& own, llama_sources sources) : own_(own), sources_(sources) {}

  translated_line run(std::span<const std::string> words) {
    while (!words.empty() && words.front() != "--") words = words.subspan(take(words));
    if (sources_ == llama_sources::flags_and_variables) read_variables();
    settle_memory();
    settle_placement();
    settle_rope();
    settle_download();
    settle_offer();
    note("the planner decides in place of", tuning_);
    note("ignored", ignored_);
    line_.arguments.insert(line_.arguments.end(), words.begin(), words.end());
    return std::move(line_);
  }

 private:
  /// Returns how many of the words the first one uses.
  std::size_t take(std::span<const std::string> words) {
    const std::string& word = words.front();
    const std::size_t equals = word.find('=');
    use given{word.substr(0, equals), equals == word.npos ? "" : word.substr(equals + 1)};
    const flag* row = sources_ == llama_sources::none ? nullptr : find_flag(given.name);
    if (!row) return take_own(words, given.name);

    const bool is_switch = row->takes == takes::nothing, has_next = words.size() > 1;
    if (is_switch && equals != word.npos) throw usage_error(given.name, "takes no value");
    if (row->takes == takes::value && equals == word.npos && !has_next) throw usage_error(given.name, "needs a value");
    const bool takes_next = !is_switch && equals == word.npos && has_next &&
                            (row->takes == takes::value || is_yes(words[1]) || is_no(words[1]) || words[1] == "auto");
    if (takes_next) given.value = words[1];
    seen_.push_back(row);
    apply(*row, given);
    return takes_next ? 2 : 1;
  }

  std::size_t take_own(std::span<const std::string> words, const std::string& name) {
    const std::string& word = words.front();
    const auto own = own_.find(name), letter = own_.find(word.substr(0, 2));
    if (word.size() > 1 && word.front() == '-' && own == own_.end() && (letter == own_.end() || !letter->second)) {
      throw unknown_argument(word, known_flags());
    }
    const std::size_t count = own != own_.end() && own->second && name == word && words.size() > 1 ? 2 : 1;
    line_.arguments.insert(line_.arguments.end(), words.begin(), words.begin() + count);
    own_given_.push_back(name.starts_with("-m") ? "--model" : name);
    line_.typed_as.erase(own_given_.back());
    if (name.starts_with("-m")) line_.offered.other_models.emplace_back(count == 2 ? words[1] : word.substr(2));
    return count;
  }

  std::vector<std::string> known_flags() const {
    std::vector<std::string> known;
    for (const auto& [name, has_value] : own_) known.push_back(name);
    if (sources_ == llama_sources::none) return known;
    for (const flag& each : flags) std::ranges::move(words_of(each.names), std::back_inserter(known));
    return known;
  }

  bool has(const std::string& our_flag) const {
    return std::ranges::count(own_given_, our_flag) > 0 || line_.typed_as.contains(our_flag);
  }

  bool was_seen(const std::string& name) const { return std::ranges::count(seen_, find_flag(name)) > 0; }

  /// The command line wins, also where it says the same thing in another way.
  bool is_overridden(const flag& row, const std::string& name) const {
    if (was_seen(name) || was_seen("--no-" + name.substr(2)) || has(std::string(row.detail))) return true;
    if (name == "--api-key-file") return has("--api-key") || has("--no-api-key");
    return is_among(name, "--model --hf-repo --hf-file") && (has("--model") || was_seen("--hf-repo"));
  }

  void read_variables() {
    std::vector<std::pair<const flag*, use>> found;
    for (const flag& row : flags) {
      const std::string variable = "LLAMA_ARG_" + std::string(row.variable), name = words_of(row.names).front();
      const std::string value = detail::os::environment_variable(variable.c_str()).value_or("");
      if (row.variable.empty() || value.empty() || is_overridden(row, name)) continue;
      const bool negated = row.takes == takes::nothing && !is_yes(value);
      if (const flag* meant = negated ? find_flag("--no-" + name.substr(2)) : &row)
        found.push_back({meant, {variable, value}});
    }
    std::vector<std::string> names;
    for (const auto& [row, given] : found) {
      apply(*row, given);
      names.push_back(given.name);
    }
    note("read from the environment:", names);
  }

  void pass(const std::string& our_flag, const use& given) {
    if (!own_.contains(our_flag)) throw usage_error(given.name, "this command has no such setting");
    line_.arguments.insert(line_.arguments.end(), {our_flag, given.value});
    line_.typed_as[our_flag] = given.name;
    if (our_flag == "--model") line_.offered.other_models.emplace_back(given.value);
  }

  boost::json::object& template_variables() {
    boost::json::value& all = line_.request_defaults["chat_template_kwargs"];
    return all.is_object() ? all.get_object() : all.emplace_object();
  }

  void apply(const flag& row, const use& given) {
    const std::string target(row.detail);
    boost::json::object& defaults = line_.request_defaults;
    if (row.effect >= number && row.effect <= off) line_.typed_as[target] = given.name;
    switch (row.effect) {
      case count:
        if (given.value.starts_with('-') && given.as(any_integer) < 0) return;
        [[fallthrough]];
      case renamed: return pass(target, given);
      case number: defaults[target] = read_number(given); return;
      case limit: defaults[target] = given.as(any_integer) < 0 ? boost::json::value() : read_number(given); return;
      case text: defaults[target] = given.value == "default" ? boost::json::value() : given.value.c_str(); return;
      case list:
        if (!defaults[target].is_array()) defaults[target].emplace_array();
        if (target == "stop" || given.value != "none")
          defaults[target].get_array().emplace_back(unescaped(given.value));
        return;
      case on:
      case off: defaults[target] = row.effect == on; return;
      case variables: return add_variables(given);
      case reasoning: return set_reasoning(given);
      case effect::format: return set_format(target, given, given.value);
      case format_file: return set_format(target, given, read_text_file(given.value, "a format"));
      case bias: return add_bias(target, given);
      case enables:
      case disables: switches_[target] = row.effect == enables; return;
      case names: return add_names(target == "tags" ? line_.offered.tags : line_.offered.aliases, target, given);
      case kept: kept_[target] = given; return;
      case tuning: return tuning_.push_back(given.name);
      case unneeded: return;
      case ignored: return ignored_.push_back(given.name);
      case refused: return refuse(row, given);
    }
  }

  /// A seed needs all of its 64 bits.
  static boost::json::value read_number(const use& given) {
    boost::system::error_code failure;
    boost::json::value exact = boost::json::parse(given.value, failure);
    return exact.is_int64() || exact.is_uint64() ? exact : given.as(any_number);
  }

  /// llama.cpp reads `\n` and `\t` in these.
  static std::string unescaped(std::string value) {
    for (std::size_t at = 0; at + 1 < value.size(); ++at) {
      const std::size_t known = std::string_view("nrt\\\"'").find(value[at + 1]);
      if (value[at] == '\\' && known != value.npos) value.replace(at, 2, 1, "\n\r\t\\\"'"[known]);
    }
    return value;
  }

  void add_variables(const use& given) {
    boost::system::error_code failure;
    const boost::json::value parsed = boost::json::parse(given.value, failure);
    if (!parsed.is_object()) throw usage_error(given.name, "expected a JSON object");
    for (const auto& [name, value] : parsed.get_object()) template_variables()[name] = value;
  }

  void set_reasoning(const use& given) {
    if (is_no(given.value)) {
      line_.request_defaults["reasoning_effort"] = "none";
    } else if (is_yes(given.value)) {
      template_variables()["enable_thinking"] = true;
    } else if (given.value != "auto") {
      throw usage_error(given.name, "expected on, off or auto, not '" + given.value + "'");
    }
  }

  /// Only a server obeys these.
  boost::json::value& served_default(const std::string& field, const use& given) {
    if (!own_.contains("--port")) throw usage_error(given.name, "this command has no such setting");
    line_.typed_as[field] = given.name;
    return line_.request_defaults[field];
  }

  void set_format(const std::string& field, const use& given, const std::string& written) {
    for (const char* other : {"grammar", "json_schema"}) line_.request_defaults.erase(other);
    served_default(field, given) = written;
  }

  /// As in 15043+1, 15043-0.5 and 15043-inf.
  void add_bias(const std::string& field, const use& given) {
    const std::string_view whole = given.value;
    const std::size_t sign = std::min(whole.find_first_of("+-"), whole.size());
    const auto id = parse_integer<0>(whole.substr(0, sign));
    const std::string_view change = whole.substr(sign);
    const auto amount = any_number.parse(change.substr(change.starts_with('+') ? 1 : 0));
    if (!id || !(amount || change == "-inf"))
      throw usage_error(given.name, "expected a token's id and its bias, as in 15043+1");
    boost::json::value& all = served_default(field, given);
    if (!all.is_array()) all.emplace_array();
    all.get_array().emplace_back(
        boost::json::array{*id, amount ? boost::json::value(*amount) : boost::json::value(false)});
  }

  void add_names(std::vector<std::string>& all, const std::string& kind, const use& given) {
    const std::vector<std::string> more = list_items(detail::to_valid_utf8(given.value));
    if (more.empty()) throw usage_error(given.name, "expected a name");
    all.insert(all.end(), more.begin(), more.end());
    std::ranges::sort(all);
    all.erase(std::ranges::unique(all).begin(), all.end());
    if (kind == "aliases") pass("--alias", {given.name, all.front()});
  }

  static void refuse(const flag& row, const use& given) {
    const std::vector<std::string> idle = words_of(row.detail);
    const auto amount = any_number.parse(given.value);
    for (const std::string& each : idle) {
      if (each == given.value || (amount && amount == any_number.parse(each))) return;
    }
    throw usage_error(given.name, "Moraine lacks this, and would not do what it asks; " +
                                      (idle.empty() ? "leave it out" : "only " + idle.front() + " is accepted"));
  }

  std::optional<use> aside(const std::string& name) const {
    const auto found = kept_.find(name);
    return found == kept_.end() ? std::nullopt : std::optional(found->second);
  }

  /// Our own flag wins over those that would add up to it.
  void settle(const std::string& our_flag, const use& from, const std::string& value) {
    if (!has(our_flag)) pass(our_flag, {from.name, value});
  }

  void settle_memory() {
    if (const auto context = aside("context"); context && !has("--context")) {
      pass("--context", *context);
      line_.shares_context = !aside("unified");
    }
    if (const auto cache = aside("cache"); cache && cache->as(any_integer) >= 0) {
      settle("--prefix-ram", *cache, cache->value + "MiB");
    }
    if (!aside("keys") && !aside("values")) return;
    const use keys = aside("keys").value_or(use{"-ctk", "f16"}), values = aside("values").value_or(use{"-ctv", "f16"});
    const int key_bits = keys.as(cache_bits), value_bits = values.as(cache_bits);
    const std::string format = std::max(key_bits, value_bits) == 16 ? "f16"
                               : value_bits == 8                    ? "int8"
                               : key_bits == 8                      ? "k8v4"
                                                                    : "q4_0";
    if (!has("--kv") && !is_among(keys.value + '/' + values.value, "f16/f16 q8_0/q8_0 q8_0/q4_0 q4_0/q4_0")) {
      line_.notes.push_back(
          std::format("the nearest to {} keys and {} values is --kv {}", keys.value, values.value, format));
    }
    settle("--kv", keys, format);
  }

  void settle_placement() {
    if (const auto layers = aside("layers")) {
      layers->value == "0" ? settle("--device", *layers, "cpu") : tuning_.push_back(layers->name);
    }
    if (const auto without = aside("no encoder")) settle("--mmproj", *without, "none");
    if (const auto drafts = aside("drafts")) {
      drafts->value == "none" ? settle("--draft", *drafts, "none") : tuning_.push_back(drafts->name);
    }
  }

  void settle_rope() {
    const auto scaling = aside("scaling"), factor = aside("factor"), share = aside("share");
    if (scaling && scaling->value == "none") return settle("--yarn", *scaling, "1");
    const double stretch = factor ? factor->as(any_number) : share ? 1 / share->as(any_number) : 1;
    if (scaling ? scaling->value != "yarn" : stretch != 1) {
      throw usage_error((scaling ? scaling : factor ? factor : share)->name, "Moraine has only --rope-scaling yarn");
    }
    if (stretch != 1) settle("--yarn", factor ? *factor : *share, detail::message(stretch));
    if (const auto trained = aside("trained"); trained && trained->as(tokens_value) > 0) {
      line_.trained_context = trained->as(tokens_value);
    }
  }

  void settle_download() {
    const auto repository = aside("repository"), file = aside("file");
    if (file && !repository) throw usage_error(file->name, "expected -hf with it");
    if (repository) line_.repository = repository->value;
    if (file) {
      const std::string name = std::filesystem::path(file->value).filename().string();
      line_.repository = repository->value.substr(0, repository->value.find(':')) + ':' + name;
    }
    if (const auto token = aside("token")) line_.token = token->value;
    line_.offline = aside("offline").has_value();
  }

  void settle_offer() {
    offer& offered = line_.offered;
    const auto is_on = [&](const char* part, bool usual) { return switches_.try_emplace(part, usual).first->second; };
    offered.page = is_on("page", true);
    offered.slots = is_on("slots", true);
    offered.llama_metrics = is_on("metrics", false);
    offered.loads_on_request = is_on("loading", true);
    if (!offered.other_models.empty()) offered.other_models.pop_back();  // The last is the one to start with.
    // That word stands for the server's own origin, which is always allowed.
    if (const auto origins = aside("origins"); origins && origins->value != "localhost") {
      settle("--allow-origin", *origins, origins->value);
    }
  }

  void note(std::string start, const std::vector<std::string>& names) {
    for (const std::string& name : names) start += ' ' + name;
    if (!names.empty()) line_.notes.push_back(std::move(start));
  }

  const own_flags& own_;
  llama_sources sources_;
  translated_line line_;
  std::vector<const flag*> seen_;  ///< On the command line.
  std::map<std::string, use> kept_;
  std::map<std::string, bool> switches_;
  std::vector<std::string> own_given_, tuning_, ignored_;
};

}  // namespace
}  // namespace moraine::server::llama

namespace moraine::server {

translated_line translate_flags(std::span<const std::string> words, const own_flags& own, llama_sources sources) {
  return llama::translator(own, sources).run(words);
}

void take_llama_defaults(translated_line& line) {
  line.request_defaults.emplace("prefill_assistant", true);
  line.offered.metrics = line.offered.llama_metrics;
  line.offered.like_llama = true;
}

}  // namespace moraine::server
