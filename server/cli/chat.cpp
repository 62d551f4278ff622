// `moraine chat`. Only the answers go to standard output, so that it also works in a pipe.
#include <boost/algorithm/string/replace.hpp>
#include <boost/algorithm/string/trim.hpp>
#include <cmath>
#include <iostream>
#include <semaphore>

#include "cli/commands.hpp"
#include "cli/line_editor.hpp"
#include "cli/profiles.hpp"
#include "cli/request_defaults.hpp"
#include "cli/streams.hpp"
#include "moraine/core/byte_order_mark.hpp"
#include "moraine/os/terminal.hpp"
#include "moraine/text/utf8.hpp"
#include "options/console.hpp"

namespace moraine::server {
namespace {

constexpr std::string_view chat_help = R"(/image FILE  Show a picture with the next message
/clear       Start a new chat
/exit        Leave; so does Ctrl-D
/help        Show this
Ctrl-C       Stop the answer, or clear the line
Up, Ctrl-R   Bring back an earlier message
A paste is part of one message, however many lines it has.
)";

constexpr std::string_view image_command = "/image ";

/// `/image FILE`, or one word after a slash. A path, or a comment with more on its line, is text.
bool is_chat_command(std::string_view line) {
  if (line.starts_with(image_command)) return line.find('\n') == line.npos;
  return line.size() > 1 && line.front() == '/' &&
         line.find_first_not_of("abcdefghijklmnopqrstuvwxyz?", 1) == line.npos;
}

bool has_words(std::string_view text) { return text.find_first_not_of(" \t\n") != text.npos; }

/// A terminal quotes the path of a file that is dropped on it, or puts a backslash before each space.
std::filesystem::path dropped_path(std::string_view typed) {
  std::string text = boost::trim_copy(std::string(typed));
  if (text.size() > 2 && (text.front() == '"' || text.front() == '\'') && text.back() == text.front()) {
    return text.substr(1, text.size() - 2);
  }
  return boost::replace_all_copy(text, "\\ ", " ");
}

/// What is piped in, as it would have been typed.
class piped_text {
 public:
  explicit piped_text(const detail::os::interrupt_watch& stop) : stop_(stop) {}

  /// All of the input, if that is a picture.
  std::optional<picture> take_picture() {
    read(false);
    if (!picture::is_picture(held_)) return std::nullopt;
    return picture(std::exchange(held_, {}));
  }

  /// Up to the end of a line or of the input. Nothing once all has been taken.
  std::optional<std::string> take(bool one_line) {
    const std::size_t end = read(one_line);
    if (held_.empty()) return std::nullopt;
    std::string text = detail::to_valid_utf8(without_bom(std::string_view(held_).substr(0, end)));
    held_.erase(0, end == held_.npos ? end : end + 1);
    boost::replace_all(text, "\r\n", "\n");
    return text.substr(0, text.find_last_not_of("\r\n") + 1);
  }

 private:
  /// Returns where the line ends.
  std::size_t read(bool one_line) {
    constexpr std::size_t most_bytes = 32 * detail::mib;
    std::size_t end = one_line ? held_.find('\n') : held_.npos;
    while (end == held_.npos && !ended_) {
      if (stop_.raised()) throw interrupted();
      if (held_.size() > most_bytes) throw unsupported("the piped text is too long; the limit is 32 MiB");
      if (!detail::os::await_input(std::chrono::milliseconds(100))) continue;
      const std::string more = detail::os::read_input();
      ended_ = more.empty();
      held_ += more;
      if (one_line) end = held_.find('\n', held_.size() - more.size());
    }
    return end;
  }

  const detail::os::interrupt_watch& stop_;
  std::string held_;
  bool ended_ = false;
};

class terminal_chat {
 public:
  terminal_chat(const model_settings& settings, const chat_options& options, detail::os::interrupt_watch& stop)
      : stop_(stop),
        turn_(chat_request(options.request_defaults)),
        shown_(open_all(options.images)),
        model_(loading(settings, stop)) {
    if (!shown_.empty()) require_encoder();
    if (options.system) messages().emplace_back(said_by("system", *options.system));
    opening_ = messages();
  }

  /// With the next question.
  void show(attached_picture added) {
    require_encoder();
    shown_.push_back(std::move(added));
  }

  bool has_pictures() const { return !shown_.empty(); }

  /// Prints the answer until its end or a signal. If there is none, the question is forgotten too.
  void ask(const std::string& question) {
    request next = turn_;
    message_list& said = std::get<conversation>(next.prompt).messages;
    boost::json::object asked = said_by("user", question);
    if (!shown_.empty()) {
      boost::json::array parts;
      for (attached_picture& each : std::exchange(shown_, {})) parts.push_back(said.attach(std::move(each)));
      parts.push_back(asked["content"]);
      asked["content"] = std::move(parts);
    }
    said.emplace_back(std::move(asked));
    const auto [reasoning, content] = print_answer(model_.generate(next));
    if (stop_.raised() && reasoning.empty() && content.empty()) return;
    boost::json::object reply = said_by("assistant", content);
    if (!reasoning.empty()) reply["reasoning_content"] = reasoning;
    said.emplace_back(std::move(reply));
    messages() = std::move(said);
  }

  /// Until the lines end, or one says so.
  void converse(const std::function<std::optional<std::string>()>& next_line) {
    while (const auto line = stop_.must_end() ? std::nullopt : next_line()) {
      const std::string word = boost::trim_right_copy(*line);
      if (word == "/exit" || word == "/bye" || word == "/quit") return;
      if (word == "/clear") {
        messages() = opening_;
        shown_.clear();
      } else if (word.starts_with(image_command) && is_chat_command(word)) {
        try_showing(dropped_path(word.substr(image_command.size())));
      } else if (is_chat_command(word)) {
        std::cerr << (word == "/help" || word == "/?" || word == "/image" ? "" : "There is no command " + word + ".\n")
                  << chat_help;
      } else if (has_words(*line)) {
        try_asking(*line);
      }
    }
  }

 private:
  static engine_options loading(const model_settings& settings, const detail::os::interrupt_watch& stop) {
    engine_options options = reporting_to(std::cerr, with_learning(settings, std::cerr));
    options.on_no_chat = [file = options.model](const std::string& why) {
      throw unsupported(file.string() + ": " + why);
    };
    options.on_progress = [&stop, print = options.on_progress](double share) {
      if (stop.raised()) throw interrupted();
      print(share);
    };
    return options;
  }

  static boost::json::object said_by(const char* role, const std::string& text) {
    return {{"role", role}, {"content", detail::to_valid_utf8(text)}};
  }

  static void print_summary(const summary& totals) {
    std::cerr << '[' << totals.answer_tokens << " tokens";
    if (totals.answer_tokens > 1) std::cerr << ", " << std::lround(totals.answer_rate()) << " a second";
    std::cerr << (totals.context_full ? "; the context is full, and /clear starts again]\n" : "]\n");
  }

  static std::vector<attached_picture> open_all(const std::vector<std::string>& paths) {
    std::vector<attached_picture> all;
    all.reserve(paths.size());
    for (const std::string& path : paths) all.push_back({picture::open(path), path});
    return all;
  }

  void require_encoder() const {
    if (!model_.reads_pictures())
      throw unsupported("this model reads only text; --mmproj names an encoder for pictures");
  }

  void try_showing(const std::filesystem::path& path) {
    try {
      show({picture::open(path), path.string()});
      std::cerr << "[the picture goes with your next message]\n";
    } catch (const error& failure) {
      std::cerr << "moraine: " << failure.what() << '\n';
    }
  }

  message_list& messages() { return std::get<conversation>(turn_.prompt).messages; }

  /// Only what no later question can get past ends the chat.
  void try_asking(const std::string& question) {
    try {
      ask(question);
    } catch (const device_lost&) {
      throw;
    } catch (const error& failure) {
      check_output();
      std::cerr << "moraine: " << failure.what() << "; /clear starts a new chat\n";
    }
    stop_.carry_on();
  }

  /// Nothing after a signal, which is also seen during a long prompt.
  std::optional<event> next_event(generation& answer) {
    while (!stop_.raised()) {
      if (answer.ready([this] { arrivals_.release(); })) return answer.next();
      static_cast<void>(arrivals_.try_acquire_for(std::chrono::milliseconds(50)));
    }
    return std::nullopt;
  }

  /// Returns the reasoning and the content.
  std::pair<std::string, std::string> print_answer(generation answer) {
    std::string reasoning, content;
    std::optional<event> next;
    while ((next = next_event(answer)) && std::holds_alternative<delta>(*next)) {
      const delta& piece = std::get<delta>(*next);
      if (reasoning.empty() && !piece.reasoning.empty()) std::cerr << "[thinking] ";
      std::cerr << piece.reasoning;
      reasoning += piece.reasoning;
      if (!reasoning.empty() && content.empty() && !piece.content.empty()) std::cerr << "\n\n";
      std::cout << piece.content;
      content += piece.content;
      if (!stop_.must_end()) check_output();  // Otherwise the terminal may be gone.
    }
    std::cout << '\n';
    if (next) print_summary(std::get<summary>(*next));
    return {std::move(reasoning), std::move(content)};
  }

  detail::os::interrupt_watch& stop_;
  request turn_;
  boost::json::array opening_;
  std::vector<attached_picture> shown_;
  std::counting_semaphore<> arrivals_{0};
  engine model_;
};

}  // namespace

void chat(const model_settings& settings, const chat_options& options) {
  using detail::os::interrupt_watch;
  const bool at_terminal = detail::os::is_terminal(detail::os::stream::input), typed = at_terminal && !options.prompt;
  interrupt_watch stop(typed ? interrupt_watch::again::counts : interrupt_watch::again::ends_process);
  piped_text input(stop);
  if (typed) {
    line_editor editor(stop, is_chat_command);
    terminal_chat talk(settings, options, stop);
    std::cerr << "Ctrl-C stops an answer, Ctrl-D leaves, and /help shows more.\n";
    return talk.converse([&] { return editor.read(); });
  }
  if (options.lines) return terminal_chat(settings, options, stop).converse([&] { return input.take(true); });

  terminal_chat talk(settings, options, stop);
  if (auto piped = at_terminal ? std::nullopt : input.take_picture()) talk.show({*std::move(piped), "the input"});
  std::string question = at_terminal ? "" : input.take(false).value_or("");
  if (options.prompt) question = has_words(question) ? question + "\n\n" + *options.prompt : *options.prompt;
  if (!has_words(question) && !talk.has_pictures())
    return print_note(std::cerr, "there is nothing to answer: give a prompt, or pipe one in");
  talk.ask(question);
  if (stop.raised()) throw interrupted();
}

}  // namespace moraine::server
