#include "api/raw_prompt.hpp"

#include <algorithm>
#include <array>

#include "moraine/text/utf8.hpp"

namespace moraine::server {
namespace {

namespace json = boost::json;

void append(std::vector<token>& tokens, const std::vector<token>& more) {
  tokens.insert(tokens.end(), more.begin(), more.end());
}

/// Only a text at the very start gets a BOS.
echo read_prompt(const service& served, const json::value& given, const std::string& path, bool add_bos) {
  if (given.is_object()) {  // llama.cpp's form for a prompt that may have pictures.
    const fields parts(given, path);
    if (const auto* media = parts.find("multimodal_data"); media && *media != json::array())
      parts.refuse("multimodal_data", "is not supported");
    return read_prompt(served, json::value(parts.required<std::string>("prompt_string")), path, add_bos);
  }
  if (const auto* text = given.if_string())
    return {std::string(*text), served.model.tokenize(*text, {.add_bos = add_bos})};
  if (!given.is_array()) throw bad_request(path, "must be a string or an array of token ids");
  const int vocabulary = served.model.plan().vocabulary;
  std::vector<token> tokens;
  for (const json::value& part : given.get_array()) {
    const auto place = &part - given.get_array().data();
    if (part.is_string()) {
      append(tokens, served.model.tokenize(part.get_string(), {.add_bos = add_bos && place == 0}));
    } else if (const auto id = part.try_to_number<token>(); !id) {
      throw bad_request(detail::message(path, '[', place, ']'), "must be a token id or a string");
    } else if (*id < 0 || *id >= vocabulary) {
      throw bad_request(
          path, detail::message("token ", *id, " at position ", place, " is outside the vocabulary of ", vocabulary));
    } else {
      tokens.push_back(*id);
    }
  }
  return {detail::to_valid_utf8(served.model.detokenize(tokens)), tokens};
}

/// How each family of models spells the tokens of filling in.
struct fill_in_marks {
  const char *prefix, *suffix, *middle, *file, *project, *padding;
};

constexpr std::array fill_in_families{
    fill_in_marks{"<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>", "<|file_sep|>", "<|repo_name|>", "<|fim_pad|>"},
    fill_in_marks{"<fim_prefix>", "<fim_suffix>", "<fim_middle>", "<file_sep>", "<reponame>", "<fim_pad>"},
    fill_in_marks{"<fim-prefix>", "<fim-suffix>", "<fim-middle>", "", "<fim-repo>", "<fim-pad>"},
    fill_in_marks{"<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>", "", "", ""},
    fill_in_marks{"▁<PRE>", "▁<SUF>", "▁<MID>", "", "", ""},
    fill_in_marks{"<PRE>", "<SUF>", "<MID>", "", "<REPO>", "<PAD>"}};

}  // namespace

std::vector<echo> read_prompts(const service& served, const fields& body) {
  const json::value* given = body.find("prompt");
  if (!given) body.refuse("prompt", "is required");
  served.budget("prompt").spend_on(given);
  const bool add_bos = body.optional<bool>("add_special_tokens").value_or(true);
  const auto* list = given->if_array();
  if (!list || list->empty() || std::ranges::any_of(*list, [](const json::value& each) { return each.is_number(); })) {
    return {read_prompt(served, *given, "prompt", add_bos)};
  }
  std::vector<echo> prompts;
  for (const json::value& each : *list) {
    prompts.push_back(read_prompt(served, each, detail::message("prompt[", prompts.size(), ']'), add_bos));
  }
  return prompts;
}

std::vector<token> fill_in_prompt(const service& served, const char* field, std::string_view prefix,
                                  std::string_view suffix, const std::vector<fields>& files, request& wanted) {
  const engine& model = served.model;
  const auto mark = [&](const char* spelling) {  // Empty if the model lacks it.
    auto tokens = model.tokenize(spelling);
    if (tokens.size() != 1) tokens.clear();
    return tokens;
  };
  const auto* marks = std::ranges::find_if(fill_in_families, [&](const fill_in_marks& each) {
    return !mark(each.prefix).empty() && !mark(each.suffix).empty() && !mark(each.middle).empty();
  });
  if (marks == fill_in_families.end())
    throw bad_request(field, "the model has no tokens for filling in, such as <|fim_prefix|>");

  prompt_budget budget = served.budget(field);
  std::vector<token> tokens = model.tokenize("", {.add_bos = true});
  const auto add = [&](const std::vector<token>& opener, std::string_view text) {
    budget.spend(prompt_budget::token_bytes + text.size());
    append(tokens, opener);
    append(tokens, model.tokenize(text, {.parse_special = false}));
  };
  const std::vector<token> file = mark(marks->file), project = mark(marks->project);
  if (!files.empty() && !project.empty()) add(project, "project\n");
  for (const fields& each : files) {
    add(file,
        each.optional<std::string>("filename").value_or("other") + '\n' + each.required<std::string>("text") + '\n');
  }
  if (!files.empty()) add(file, "this\n");
  add(mark(marks->prefix), prefix);
  add(mark(marks->suffix), suffix);
  append(tokens, mark(marks->middle));
  for (const auto& ending : {file, project, mark(marks->padding), mark(marks->prefix)})
    append(wanted.stop_tokens, ending);
  return tokens;
}

}  // namespace moraine::server
