// /api/tags, /api/ps and /api/show, from the headers of the models' files.
#include <format>
#include <map>

#include "api/model_list.hpp"
#include "api/ollama/ollama.hpp"
#include "moraine/gguf/model.hpp"
#include "moraine/text/utf8.hpp"
#include "moraine/vision/encoder.hpp"

namespace moraine::server::ollama {
namespace {

namespace json = boost::json;

std::string text_at(const gguf::model& file, std::string_view key) {
  return detail::to_valid_utf8(file.meta().get<std::string>(key, ""));
}

std::uint64_t parameters_of(const gguf::model& file) {
  std::uint64_t count = 0;
  for (const gguf::tensor& each : file.tensors())
    count += each.shape[0] * each.shape[1] * each.shape[2] * each.shape[3];
  return count;
}

/// The format that takes the most bytes stands for the file's.
json::object details_of(const gguf::model& file) {
  std::map<std::string_view, std::uint64_t> bytes{{"unknown", 0}};
  for (const gguf::tensor& each : file.tensors()) bytes[gguf::type_name(each.format)] += each.bytes;
  const auto commonest = std::ranges::max_element(bytes, {}, [](const auto& each) { return each.second; });
  const double millions = static_cast<double>(parameters_of(file)) / 1e6;
  const std::string family = text_at(file, "general.architecture");
  return {
      {"parent_model", ""},
      {"format", "gguf"},
      {"family", family},
      {"families", json::array(1, json::value(family))},
      {"parameter_size", millions < 1000 ? std::format("{:.0f}M", millions) : std::format("{:.1f}B", millions / 1000)},
      {"quantization_level", commonest->first}};
}

std::string modified_at(const known_model& name) {
  std::error_code absent;
  const auto time = last_write_time(name.file, absent);
  return time_text(absent ? std::chrono::system_clock::time_point()
                          : std::chrono::floor<std::chrono::microseconds>(std::chrono::file_clock::to_sys(time)));
}

/// Clients tell models apart by it. Hashing the weights would take minutes, so it is made of the file's path and time.
std::string digest_of(const known_model& name) {
  std::string digits;
  const std::string seed = name.identity.string() + modified_at(name);
  while (digits.size() < 64) digits += std::format("{:016x}", std::hash<std::string>{}(digits + seed));
  return digits;
}

/// A file that cannot be read is listed all the same: a request for it gets the cause.
json::object entry_of(const known_model& name) {
  json::object entry{{"name", name.id}, {"model", name.id},          {"modified_at", modified_at(name)},
                     {"size", 0},       {"digest", digest_of(name)}, {"details", json::object{{"format", "gguf"}}}};
  try {
    const gguf::model file(name.file);
    std::uint64_t bytes = 0;
    for (const auto& shard : file.shards()) bytes += shard.size();
    entry["size"] = bytes;
    entry["details"] = details_of(file);
  } catch (const error&) {
    return entry;
  }
  return entry;
}

/// Those of the file's keys that clients read.
json::object keys_of(const gguf::model& file) {
  json::object shown{{"general.parameter_count", parameters_of(file)}};
  for (const char* key : {"general.architecture", "general.name", "general.basename", "general.size_label"}) {
    if (file.meta().contains(key)) shown[key] = text_at(file, key);
  }
  for (const char* size : {"block_count", "context_length", "embedding_length", "expert_count", "expert_used_count"}) {
    const std::string key = text_at(file, "general.architecture") + '.' + size;
    if (file.meta().contains(key)) shown[key] = file.meta().get<std::int64_t>(key);
  }
  return shown;
}

}  // namespace

json::object list_known(const model_set& models, const fields& /*body*/) {
  json::array entries;
  for (const known_model& name : in_listed_order(models)) entries.emplace_back(entry_of(name));
  return {{"models", std::move(entries)}};
}

json::object list_loaded(const model_set& models, const fields& /*body*/) {
  hosted_model& host = *models.current();
  json::array entries;
  if (const auto chosen = host.model().residence().plan) {
    std::uint64_t vram = 0;
    for (const stage_plan& stage : chosen->stages) vram += stage.gpu ? stage.vram.used() : 0;
    json::object entry = entry_of(host.name());
    entry["size"] = vram + chosen->ram.used();
    entry["size_vram"] = vram;
    entry["context_length"] = chosen->context;
    entry["expires_at"] = "2200-01-01T00:00:00Z";  // Ollama too has a far date for "never".
    entries.emplace_back(std::move(entry));
  }
  return {{"models", std::move(entries)}};
}

bool has_encoder(const gguf::model& file) try {
  return find_encoder(file).encoder != nullptr;
} catch (const error&) {  // A model that cannot run is still listed.
  return false;
}

/// Clients size their prompts by the context in `model_info`, so that is the server's once the model has a plan.
json::object show(const model_set& models, const fields& body) {
  const known_model name =
      models.find(body.text(body.find("model") ? "model" : "name")).value_or(models.current()->name());
  const gguf::model file(name.file);
  json::object keys = keys_of(file);
  std::string source = text_at(file, "tokenizer.chat_template");
  hosted_model* host = models.opened(name);
  if (host) {
    keys[text_at(file, "general.architecture") + ".context_length"] = host->model().plan().context;
    source = detail::to_valid_utf8(host->chat_template());
  }
  json::array capabilities(1, json::value("completion"));
  if (!source.empty()) capabilities.emplace_back("tools");
  if (source.find("think") != source.npos) capabilities.emplace_back("thinking");
  if (host ? host->model().reads_pictures() : has_encoder(file)) capabilities.emplace_back("vision");
  if (file.meta().contains("tokenizer.ggml.fim_pre_token_id")) capabilities.emplace_back("insert");
  return {{"modelfile", ""},
          {"parameters", ""},
          {"template", source},
          {"details", details_of(file)},
          {"model_info", std::move(keys)},
          {"capabilities", std::move(capabilities)},
          {"modified_at", modified_at(name)}};
}

}  // namespace moraine::server::ollama
