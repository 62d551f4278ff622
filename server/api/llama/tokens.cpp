// Between text and tokens. These replies can be many times the size of their requests, so they are written lazily.
#include <algorithm>
#include <boost/json/serialize.hpp>
#include <memory>

#include "api/lazy_json.hpp"
#include "api/llama/llama.hpp"
#include "api/openai/openai.hpp"
#include "moraine/text/utf8.hpp"

namespace moraine::server::llama {
namespace {

namespace json = boost::json;

/// A part of a character is a list of its bytes.
json::value with_piece(const engine& model, token id) {
  const std::string bytes = model.detokenize({&id, 1});
  json::object entry{{"id", id}, {"piece", bytes}};
  if (detail::to_valid_utf8(bytes) != bytes) {
    json::array& numbers = entry["piece"].emplace_array();
    for (const char byte : bytes) numbers.emplace_back(static_cast<unsigned char>(byte));
  }
  return entry;
}

}  // namespace

reply tokenize(const service& served, const fields& body) {
  served.budget("content").spend_on(body.find("content"));
  auto tokens = served.model.tokenize(body.required<std::string>("content"),
                                      {.add_bos = body.optional<bool>("add_special").value_or(false),
                                       .parse_special = body.optional<bool>("parse_special").value_or(true)});
  const bool pieces = body.optional<bool>("with_pieces").value_or(false);
  const std::size_t count = tokens.size();
  lazy_json lists;
  json::object document;
  document["tokens"] = lists.list(count, [&model = served.model, tokens = std::move(tokens), pieces](std::size_t i) {
    return pieces ? with_piece(model, tokens[i]) : json::value(tokens[i]);
  });
  return {.rest = std::move(lists).write(document)};
}

reply detokenize(const service& served, const fields& body) {
  auto tokens = body.required<std::vector<token>>("tokens");
  const int vocabulary = served.model.plan().vocabulary;
  if (const auto bad = std::ranges::find_if(tokens, [&](token id) { return id < 0 || id >= vocabulary; });
      bad != tokens.end()) {
    body.refuse("tokens", detail::message("token ", *bad, " at position ", bad - tokens.begin(),
                                          " is outside the vocabulary of ", vocabulary));
  }
  const auto unquoted = [](const std::string& text) {
    const std::string quoted = json::serialize(std::string_view(text));
    return quoted.substr(1, quoted.size() - 2);
  };
  auto next_piece = [&model = served.model, tokens = std::move(tokens), unquoted, characters = detail::utf8_stream(),
                     done = std::size_t{0}, closed = false]() mutable -> std::string {
    constexpr std::size_t at_once = 1024;
    while (done < tokens.size()) {
      const auto part = std::span(tokens).subspan(done, std::min(at_once, tokens.size() - done));
      done += part.size();
      if (const std::string text = characters.push(model.detokenize(part)); !text.empty()) return unquoted(text);
    }
    return std::exchange(closed, true) ? "" : unquoted(characters.finish()) + "\"}";
  };
  return {.body = R"({"content":")", .rest = std::move(next_piece)};
}

reply apply_template(const service& served, const fields& body) {
  std::string prompt = detail::to_valid_utf8(served.model.render(openai::chat_prompt(served, body)));
  // As in llama.cpp, the text lacks a BOS that tokenizing it would add.
  const std::string bos = served.model.detokenize(served.model.tokenize("", {.add_bos = true}));
  if (prompt.starts_with(bos)) prompt.erase(0, bos.size());
  return {.body = json::serialize(json::object{{"prompt", prompt}})};
}

}  // namespace moraine::server::llama
