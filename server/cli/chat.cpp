// `moraine chat`. Only the answers go to standard output, so that it also works in a pipe.
#include <cmath>
#include <iostream>

#include "cli/commands.hpp"
#include "cli/profiles.hpp"
#include "moraine/text/utf8.hpp"
#include "options/console.hpp"

namespace moraine::server {
namespace {

/// Empty at the end of the input.
std::optional<std::string> read_line() {
  std::cerr << "> ";
  std::string line;
  if (!std::getline(std::cin, line)) {
    std::cerr << '\n';
    return std::nullopt;
  }
  if (line.starts_with("\xEF\xBB\xBF")) line.erase(0, 3);
  if (line.ends_with('\r')) line.pop_back();
  return detail::to_valid_utf8(line);
}

void print_summary(const summary& totals) {
  std::cerr << '[' << totals.answer_tokens << " tokens";
  if (totals.answer_tokens > 1) std::cerr << ", " << std::lround(totals.answer_rate()) << " a second";
  if (totals.reason == finish_reason::length) std::cerr << "; the context is full, and /clear starts again";
  std::cerr << "]\n";
}

/// Prints an answer until its end or Ctrl-C, and returns it as a message.
boost::json::object print_answer(generation answer) {
  const interrupt_watch stop{SIGINT};
  std::string reasoning;
  std::string content;
  std::optional<event> next;
  while (!stop.raised() && (next = answer.next()) && std::holds_alternative<delta>(*next)) {
    const delta& piece = std::get<delta>(*next);
    if (reasoning.empty() && !piece.reasoning.empty()) std::cerr << "[thinking] ";
    std::cerr << piece.reasoning;
    reasoning += piece.reasoning;
    if (!reasoning.empty() && content.empty() && !piece.content.empty()) std::cerr << "\n\n";
    std::cout << piece.content << std::flush;
    content += piece.content;
  }
  std::cout << '\n' << std::flush;
  if (next && std::holds_alternative<summary>(*next)) print_summary(std::get<summary>(*next));

  boost::json::object reply{{"role", "assistant"}, {"content", content}};
  if (!reasoning.empty()) reply["reasoning_content"] = reasoning;
  return reply;
}

}  // namespace

void chat(const model_settings& settings) {
  engine_options loading = reporting_to(std::cerr, with_learning(settings, std::cerr));
  loading.on_no_chat = [&](const std::string& reason) { throw unsupported(loading.model.string() + ": " + reason); };
  engine loaded(loading);
  std::cerr << "Ctrl-C stops an answer, /clear starts a new chat, and /exit or Ctrl-D leaves.\n";

  request turn{.prompt = conversation{}};
  boost::json::array& messages = std::get<conversation>(turn.prompt).messages;
  for (auto line = read_line(); line && *line != "/exit"; line = read_line()) {
    if (*line == "/clear") {
      messages.clear();
    } else if (line->find_first_not_of(" \t") != std::string::npos) {
      messages.emplace_back(boost::json::object{{"role", "user"}, {"content", *line}});
      try {
        messages.emplace_back(print_answer(loaded.generate(turn)));
      } catch (const bad_request& refusal) {
        messages.pop_back();
        std::cerr << "moraine: " << refusal.what() << "; /clear starts a new chat\n";
      }
    }
  }
}

}  // namespace moraine::server
