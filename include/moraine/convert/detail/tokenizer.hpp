// From tokenizer.json and its companions to GGUF's keys. GGUF names a tokenizer's rules instead of spelling them out,
// so a tokenizer converts only if its rules are exactly those of a known name.
#pragma once

#include <algorithm>
#include <optional>

#include "moraine/convert/detail/config.hpp"

namespace moraine::detail::convert {

/// The steps of a normalizer, pre-tokenizer or post-processor, whose "Sequence" lists them under `list`.
inline std::vector<json_field> steps_of(const json_field& stage, const char* list) {
  if (!stage) return {};
  return stage["type"].text() == "Sequence" ? stage[list].items() : std::vector{stage};
}

inline std::string name_split_pattern(const json_field& split) {
  constexpr std::pair<const char*, std::string_view> known[] = {
      {"llama-bpe", R"(\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+)"},
      {"qwen2", R"(\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+)"},
      {"qwen35", R"([\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+)"}};
  if (split["behavior"].text() != "Isolated") split["behavior"].refuse();
  if (split["invert"].flag_or(false)) split["invert"].refuse();
  for (const auto& [name, middle] : known) {
    const std::string pattern =
        message(R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?)", middle, R"([\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)");
    if (split["pattern"]["Regex"].text_or("") == pattern) return name;
  }
  split["pattern"].refuse("the patterns of Llama 3, Qwen2 and Qwen3.5 can be converted");
}

inline std::string name_pre_tokenizer(const json_field& stage) {
  const auto steps = steps_of(stage, "pretokenizers");
  if (steps.empty() || steps.back()["type"].text() != "ByteLevel") stage.refuse("only byte-level BPE can be converted");
  if (steps.back()["add_prefix_space"].flag_or(true)) steps.back()["add_prefix_space"].refuse();

  const bool gpt2_pattern = steps.back()["use_regex"].flag_or(true);
  if (steps.size() == 1 && gpt2_pattern) return "gpt-2";
  if (steps.size() == 2) {
    const std::string first = steps[0]["type"].text();
    if (gpt2_pattern && first == "Digits" && steps[0]["individual_digits"].flag_or(false)) return "smollm";
    if (!gpt2_pattern && first == "Split") return name_split_pattern(steps[0]);
  }
  stage.refuse();
}

inline void add_rule_keys(gguf_values& values, const json_field& tokenizer) {
  const json_field model = tokenizer["model"];
  if (model["type"].text_or("BPE") != "BPE") model["type"].refuse("only byte-level BPE can be converted");
  if (model["byte_fallback"].flag_or(false)) model["byte_fallback"].refuse("SentencePiece cannot be converted");
  for (const char* affix : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!model[affix].text_or("").empty()) model[affix].refuse();
  }
  const std::string pre = name_pre_tokenizer(tokenizer["pre_tokenizer"]);
  if (model["ignore_merges"].flag_or(false) && pre != "llama-bpe") model["ignore_merges"].refuse();
  const auto normalizers = steps_of(tokenizer["normalizer"], "normalizers");
  for (const json_field& step : normalizers) {
    if (step["type"].text() != "NFC") step["type"].refuse("only NFC can be converted");
  }
  values["tokenizer.ggml.model"] = gguf_encode(std::string("gpt2"));
  values["tokenizer.ggml.pre"] = gguf_encode(pre);
  values["tokenizer.ggml.normalizer.nfc"] = gguf_encode(!normalizers.empty());
}

/// One entry for each row of the embedding.
struct token_table {
  enum type : std::int32_t { normal = 1, control = 3, user_defined = 4, unused = 5 };

  token_table(const json_field& tokenizer, std::int64_t size) : texts(size), types(size, unused) {
    const json_field vocab = tokenizer["model"]["vocab"];
    for (const auto& entry : vocab.object()) {
      const json_field id = vocab[entry.key()];
      if (types[read_id(id)] != unused) id.fail("has the id of another token");
      texts[read_id(id)] = entry.key();
      types[read_id(id)] = normal;
    }
    for (const json_field& added : tokenizer["added_tokens"].items()) {
      for (const char* option : {"lstrip", "rstrip", "single_word"}) {
        if (added[option].flag_or(false)) added[option].refuse();
      }
      const std::int64_t id = read_id(added["id"]);
      if (types[id] != unused && texts[id] != added["content"].text()) added.fail("has the id of another token");
      texts[id] = added["content"].text();
      types[id] = added["special"].flag_or(false) ? control : user_defined;
    }
    for (std::int64_t id = 0; id < size; ++id) {
      if (types[id] == unused) texts[id] = message("[PAD", id, "]");
    }
  }

  std::int64_t read_id(const json_field& id) const { return id.integer(0, std::ssize(texts) - 1); }

  /// The id of the token that a field names, as a string or as an object with `content`.
  std::int64_t find(const json_field& token) const {
    const std::string text = token.is_text() ? token.text() : token["content"].text();
    const auto found = std::ranges::find(texts, text);
    if (found == texts.end()) token.fail("is ", quote(text), ", which tokenizer.json lacks");
    return found - texts.begin();
  }

  std::vector<std::string> texts;
  std::vector<std::int32_t> types;
};

/// GGUF joins the halves of a merge with a space. Checkpoints do that too, or give a pair.
inline std::vector<std::string> read_merges(const json_field& model) {
  if (!model["merges"]) model["merges"].fail("is missing");
  const json_field vocab = model["vocab"];
  std::vector<std::string> merges;
  for (const json_field& merge : model["merges"].items()) {
    const auto halves = merge.is_text() ? std::vector<json_field>{} : merge.items();
    const std::string& joined =
        merges.emplace_back(halves.size() == 2 ? halves[0].text() + " " + halves[1].text() : merge.text());
    if (std::ranges::count(joined, ' ') != 1) merge.fail("must have two halves without spaces");
    const std::string left = joined.substr(0, joined.find(' ')), right = joined.substr(left.size() + 1);
    for (const std::string& needed : {left, right, left + right}) {
      if (!vocab.object().contains(needed))
        merge.fail("needs the token ", quote(needed), ", which the vocabulary lacks");
    }
  }
  return merges;
}

/// The token that the post-processor puts before every text, if any.
inline std::optional<std::int64_t> read_leading_token(const json_field& stage, const token_table& tokens) {
  std::optional<std::int64_t> leading;
  for (const json_field& step : steps_of(stage, "processors")) {
    if (step["type"].text() == "ByteLevel") continue;  // It only adjusts offsets.
    if (step["type"].text() != "TemplateProcessing") step["type"].refuse();
    const auto parts = step["single"].items();
    if (parts.empty() || parts.size() > 2 || !parts.back()["Sequence"]) {
      step["single"].refuse("one token may precede the text, and none may follow it");
    }
    if (parts.size() == 2) leading = tokens.find(parts[0]["SpecialToken"]["id"]);
  }
  return leading;
}

struct tokenizer_sources {
  json_field tokenizer;   ///< tokenizer.json
  json_field settings;    ///< tokenizer_config.json
  json_field config;      ///< config.json
  json_field generation;  ///< generation_config.json
};

inline void add_special_token_keys(gguf_values& values, const tokenizer_sources& from, const token_table& tokens) {
  const auto set = [&](const char* role, std::int64_t id) {
    values[message("tokenizer.ggml.", role, "_token_id")] = encode_count(id);
  };
  // Templates may print these. GGUF's name for the third is misspelt.
  constexpr std::pair<const char*, const char*> printed[] = {{"unk_token", "unknown"},
                                                             {"pad_token", "padding"},
                                                             {"sep_token", "seperator"},
                                                             {"cls_token", "cls"},
                                                             {"mask_token", "mask"}};
  for (const auto& [field, role] : printed) {
    if (from.settings[field]) set(role, tokens.find(from.settings[field]));
  }

  auto bos = read_leading_token(from.tokenizer["post_processor"], tokens);
  const bool add_bos = bos || from.settings["add_bos_token"].flag_or(false);
  if (!bos && from.settings["bos_token"]) bos = tokens.find(from.settings["bos_token"]);
  if (!bos && from.config["bos_token_id"]) bos = tokens.read_id(from.config["bos_token_id"]);
  if (bos) set("bos", *bos);
  if (add_bos && !bos) from.settings["add_bos_token"].fail("is true, but there is no bos_token");
  if (from.settings["add_eos_token"].flag_or(false)) from.settings["add_eos_token"].refuse();
  values["tokenizer.ggml.add_bos_token"] = gguf_encode(add_bos);

  // Generation stops at any of several tokens. GGUF has three keys for them; templates print the first.
  constexpr const char* end_roles[] = {"eos", "eot", "eom"};
  std::vector<std::int64_t> ends;
  if (from.settings["eos_token"]) ends.push_back(tokens.find(from.settings["eos_token"]));
  const json_field stops = (from.generation["eos_token_id"] ? from.generation : from.config)["eos_token_id"];
  for (const json_field& stop : stops && !stops.is_list() ? std::vector{stops} : stops.items()) {
    if (std::ranges::count(ends, tokens.read_id(stop)) == 0) ends.push_back(tokens.read_id(stop));
    if (ends.size() > std::size(end_roles)) stops.refuse("GGUF holds at most three end tokens");
  }
  for (std::size_t i = 0; i < ends.size(); ++i) set(end_roles[i], ends[i]);
}

inline void add_template_keys(gguf_values& values, const std::filesystem::path& folder, const json_field& inlined) {
  const std::string key = "tokenizer.chat_template";
  if (const auto path = folder / "chat_template.jinja"; is_present(path)) {
    const os::file file(path);
    const std::string text(without_bom(read_text(file, 0, file.size())));
    std::string unix_lines;
    for (std::size_t i = 0; i < text.size(); ++i) {
      if (text.compare(i, 2, "\r\n") != 0) unix_lines += text[i];
    }
    values[key] = gguf_encode(unix_lines);
  } else if (inlined.is_list()) {
    std::vector<std::string> others;
    for (const json_field& named : inlined.items()) {
      const std::string name = named["name"].text();
      values[name == "default" ? key : message(key, ".", name)] = gguf_encode(named["template"].text());
      if (name != "default") others.push_back(name);
    }
    if (!others.empty()) values["tokenizer.chat_templates"] = gguf_encode(others);
  } else if (inlined) {
    values[key] = gguf_encode(inlined.text());
  }
}

/// `processor` is chat_template.json, of a checkpoint that reads pictures. Its template is the one that shows them.
inline void add_tokenizer_keys(gguf_values& values, const std::filesystem::path& folder, const json_field& config,
                               const json_field& generation, const json_field& processor, std::int64_t vocabulary) {
  const json_document tokenizer = read_json(folder / "tokenizer.json");
  const json_document settings = read_json(folder / "tokenizer_config.json");
  add_rule_keys(values, tokenizer.root());
  const token_table tokens(tokenizer.root(), vocabulary);
  values["tokenizer.ggml.tokens"] = gguf_encode(tokens.texts);
  values["tokenizer.ggml.token_type"] = gguf_encode(tokens.types);
  values["tokenizer.ggml.merges"] = gguf_encode(read_merges(tokenizer["model"]));
  add_special_token_keys(values, {tokenizer.root(), settings.root(), config, generation}, tokens);
  add_template_keys(values, folder, (processor["chat_template"] ? processor : settings.root())["chat_template"]);
}

}  // namespace moraine::detail::convert
