// The entries that say which model to load, and how.
#include "strata/translation.hpp"

namespace moraine::server::strata {

void translation::read_files() {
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

void translation::read_vision() {
  entries_.take("--vision");  // Moraine reads pictures unasked.
  if (entries_.take("vision") == "false" && !given("--mmproj")) wanted_.pictures = false;
  const json::value* section = config_.find("vision");
  if (!section || !section->is_object()) return;
  for (const auto& [name, value] : section->get_object()) add_key(message("vision.", name), value);
  const int tokens = entries_.take("vision.max_tokens", amount_value).value_or(0);
  if (tokens > 0 && !given("--image-max-tokens")) wanted_.picture_tokens = tokens;
  // That encoder belongs to the config's model.
  if (given("--model") || given("--mmproj")) return;
  if (const auto file = take_optional_path("vision.mmproj")) {
    if (std::error_code absent; exists(*file, absent)) {
      model_.engine.mmproj = file;
    } else {
      notes_.push_back("note: ignored vision.mmproj: there is no " + file->string());
    }
  }
}

void translation::read_profiles() {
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

void translation::read_devices() {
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

void translation::read_memory() {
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
      wanted_.vram_experts = *count < 0 ? std::nullopt : count;
    }
  }
  constexpr value_kind<double> budget_value{"", "a number of GiB", parse_number<0.0, 1e6>};
  if (const double budget = entries_.take("--resident-budget-gib", budget_value).value_or(0); budget > 0) {
    wanted_.expert_ram = static_cast<std::uint64_t>(budget * 1024 * detail::mib);
  }
}

void translation::read_rope() {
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

void translation::read_sequences() {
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

void translation::read_drafts() {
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

}  // namespace moraine::server::strata
