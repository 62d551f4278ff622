#pragma once

#include <boost/json/value.hpp>
#include <ctime>
#include <utility>

#include "moraine/text/chat_template.hpp"
#include "moraine/text/jinja/evaluator.hpp"
#include "moraine/text/jinja/parser.hpp"
#include "moraine/text/tokenizer.hpp"

namespace moraine::detail {

namespace {

/// Converts one field of a request, marking all of it as untrusted.
class request_reader {
 public:
  explicit request_reader(std::string_view field) : field_(field) {}

  jinja::value read(const boost::json::value& json, int depth = 0) const {
    using jinja::value;
    switch (json.kind()) {
      case boost::json::kind::null: return supplied(value::none());
      case boost::json::kind::bool_: return supplied(value::boolean(json.get_bool()));
      case boost::json::kind::int64: return supplied(value::integer(json.get_int64()));
      case boost::json::kind::uint64: return supplied(unsigned_integer(json.get_uint64()));
      case boost::json::kind::double_: return supplied(value::real(json.get_double()));
      case boost::json::kind::string: return text(json.get_string());
      case boost::json::kind::array: return read_array(json.get_array(), depth);
      case boost::json::kind::object: break;
    }
    return read_object(json.get_object(), depth);
  }

  jinja::value read_array(const boost::json::array& array, int depth = 0) const {
    std::vector<jinja::value> items;
    for (const boost::json::value& item : array) items.push_back(read(item, deeper(depth)));
    return supplied(jinja::value::sequence(jinja::kind::list, std::move(items)));
  }

  jinja::value read_messages(const boost::json::array& messages, std::span<const marked_text> contents) const {
    if (contents.empty()) return read_array(messages);
    std::vector<jinja::value> items;
    items.reserve(messages.size());
    for (std::size_t i = 0; i < messages.size(); ++i) {
      items.push_back(read_object(messages[i].as_object(), 1, &contents[i]));
    }
    return supplied(jinja::value::sequence(jinja::kind::list, std::move(items)));
  }

 private:
  jinja::value read_object(const boost::json::object& object, int depth, const marked_text* content = nullptr) const {
    using jinja::value;
    std::vector<value> keys;
    std::vector<value> items;
    for (const auto& entry : object) {
      keys.push_back(text(entry.key()));
      const bool replaced = content && entry.key() == "content" && entry.value().is_string();
      items.push_back(replaced ? supplied(value::string(*content)) : read(entry.value(), deeper(depth)));
    }
    return supplied(value::collect(jinja::kind::dict, std::move(keys), std::move(items)));
  }

  static constexpr int deepest = jinja::deepest_nesting / 2;  // The template may wrap what it is given.

  int deeper(int depth) const {
    if (depth == deepest) throw bad_request(std::string(field_), message("nested more than ", deepest, " levels deep"));
    return depth + 1;
  }

  static jinja::value supplied(jinja::value made) {
    made.from_request = true;
    return made;
  }

  static jinja::value text(std::string_view bytes) {
    return supplied(jinja::value::string(marked_text::untrusted(std::string(bytes))));
  }

  static jinja::value unsigned_integer(std::uint64_t number) {
    return std::in_range<std::int64_t>(number) ? jinja::value::integer(static_cast<std::int64_t>(number))
                                               : jinja::value::large_integer(number);
  }

  std::string_view field_;
};

/// Whose variables a template gets. They differ in what is there when the request gives nothing.
enum class template_host { transformers, llama_cpp };

jinja::variables template_variables(const boost::json::array& messages, const render_options& options,
                                    const template_tokens& tokens, template_host host, jinja::environment& context) {
  using jinja::value;
  jinja::variables globals{
      {"messages", request_reader("messages").read_messages(messages, options.contents)},
      {"add_generation_prompt", value::boolean(options.add_generation_prompt)},
  };
  globals["tools"] = options.tools                         ? request_reader("tools").read_array(*options.tools)
                     : host == template_host::transformers ? value::none()
                                                           : value();
  const std::pair<std::string_view, std::string_view> named[] = {
      {"bos_token", tokens.bos}, {"eos_token", tokens.eos}, {"unk_token", tokens.unk},  {"sep_token", tokens.sep},
      {"pad_token", tokens.pad}, {"cls_token", tokens.cls}, {"mask_token", tokens.mask}};
  for (const auto& [name, text] : named) {
    if (!text.empty()) globals[name] = value::trusted(text);
  }
  if (options.variables) {
    for (const auto& entry : *options.variables) {
      globals.try_emplace(entry.key(), request_reader(entry.key()).read(entry.value()));
    }
  }
  if (host == template_host::transformers) {
    globals.try_emplace("documents", value::none());
  } else {
    globals.try_emplace("bos_token", value::trusted(""));
    globals.try_emplace("eos_token", value::trusted(""));
    globals.try_emplace("functions", value::trusted(""));
    globals.try_emplace("datetime", jinja::format_time(marked_text::trusted("%b %d %Y"), context));
    globals.try_emplace("date_string", jinja::format_time(marked_text::trusted("%d %b %Y"), context));
  }
  return globals;
}

}  // namespace

template_tokens template_tokens::of(const tokenizer& vocabulary, const gguf::metadata& meta) {
  const auto name = [&](std::optional<token> id) { return id ? std::string(vocabulary.bytes(*id)) : std::string(); };
  // Converters write -1 and ids past the end for a token that the model lacks.
  const auto stored = [&](std::string_view role) {
    const auto id = meta.get<std::int64_t>(message("tokenizer.ggml.", role, "_token_id"), -1);
    return id >= 0 && id < vocabulary.size() ? name(static_cast<token>(id)) : std::string();
  };
  return {.bos = name(vocabulary.bos()),
          .eos = name(vocabulary.eos()),
          .unk = stored("unknown"),
          .sep = stored("seperator"),  // So GGUF spells it.
          .pad = stored("padding"),
          .cls = stored("cls"),
          .mask = stored("mask")};
}

chat_template::chat_template(std::string_view source, template_tokens tokens)
    : program_(std::make_shared<const jinja::program>(jinja::parser(source).run())), tokens_(std::move(tokens)) {}

marked_text chat_template::render(const boost::json::array& messages, const render_options& options) const {
  using cause = jinja::failure::cause;
  std::string first_fault;
  for (const template_host host : {template_host::transformers, template_host::llama_cpp}) {
    try {
      jinja::environment context(options.now.value_or(std::time(nullptr)));
      return jinja::evaluator(template_variables(messages, options, tokens_, host, context), context).run(*program_);
    } catch (const jinja::failure& problem) {
      if (problem.why() == cause::gap) throw template_gap("messages", problem.what());
      if (problem.why() == cause::limit) throw bad_request("messages", problem.what());
      if (first_fault.empty()) first_fault = problem.what();
    }
  }
  throw bad_request("messages", first_fault);
}

}  // namespace moraine::detail
