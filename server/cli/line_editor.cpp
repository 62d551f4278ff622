#include "cli/line_editor.hpp"

#include <histedit.h>

#include <clocale>
#include <utility>

#include "moraine/core/error.hpp"
#include "moraine/os/terminal.hpp"
#include "moraine/text/utf8.hpp"

namespace moraine::server {
namespace {

/// Terminals that have been asked to put these around a paste.
constexpr std::wstring_view paste_start = L"\x1b[200~", paste_end = L"\x1b[201~";
constexpr const char *mark_pastes = "\x1b[?2004h", *unmark_pastes = "\x1b[?2004l";

/// Stands for a paste among the keys that libedit gets: Ctrl-^, which it has no use for.
constexpr wchar_t paste_key = 0x1e;

bool is_line_end(wchar_t letter) { return letter == '\r' || letter == '\n'; }

/// With one line feed for each line's end. The terminal may have swapped the two of a pair.
std::wstring with_line_feeds(std::wstring_view text) {
  std::wstring changed;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const wchar_t letter = text[at];
    if (is_line_end(letter) && at + 1 < text.size() && is_line_end(text[at + 1]) && text[at + 1] != letter) ++at;
    if (letter != 0) changed += is_line_end(letter) ? L'\n' : letter;
  }
  return changed;
}

std::string as_utf8(std::wstring_view text) {
  std::string bytes;
  for (const wchar_t letter : text) detail::append_character(bytes, static_cast<char32_t>(letter));
  return bytes;
}

}  // namespace

struct line_editor::state {
  using milliseconds = std::chrono::milliseconds;
  static constexpr milliseconds tick{100}, paste_gap{25};  // No finger follows Enter with a key that fast.

  detail::os::interrupt_watch& stop;
  std::function<bool(std::string_view)> is_command;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> screen{detail::os::open_input_terminal(), std::fclose};
  std::unique_ptr<HistoryW, decltype(&history_wend)> earlier{history_winit(), history_wend};
  std::unique_ptr<EditLine, decltype(&el_end)> editor{el_init("moraine", stdin, screen.get(), stderr), el_end};
  std::optional<int> columns = detail::os::terminal_columns(detail::os::stream::input);
  detail::utf8_stream decoder{};
  std::wstring typed{}, pasted{};  ///< What libedit has yet to get: as keys, and with the next `paste_key`.
  bool ended = false;

  static state& of(EditLine* editor) {
    void* self = nullptr;
    el_wget(editor, EL_CLIENTDATA, &self);
    return *static_cast<state*>(self);
  }

  void send(const char* command) const {
    std::fputs(command, screen.get());
    std::fflush(screen.get());
  }

  /// Adds to `typed` what arrives in that time.
  bool receive(milliseconds limit) {
    if (ended || !detail::os::await_input(limit)) return false;
    const std::string bytes = detail::os::read_input(), whole = decoder.push(bytes);
    for (std::string_view rest = whole; !rest.empty();) {
      const detail::utf8_character next = detail::first_character(rest);
      typed += static_cast<wchar_t>(next.code);
      rest.remove_prefix(next.size);
    }
    ended = bytes.empty();
    return !ended;
  }

  void follow_terminal() {
    const auto now = detail::os::terminal_columns(detail::os::stream::input);
    if (std::exchange(columns, now) != now) el_resize(editor.get());
    if (!stop.was_resumed()) return;
    for (const int raw : {0, 1}) el_wset(editor.get(), EL_PREP_TERM, raw);  // The shell has had the terminal.
    send(mark_pastes);
    el_wset(editor.get(), EL_REFRESH);
  }

  wchar_t paste(std::size_t from, std::size_t to, std::size_t used) {
    pasted = with_line_feeds(std::wstring_view(typed).substr(from, to - from));
    typed.erase(0, used);
    return paste_key;
  }

  wchar_t take_marked_paste() {
    std::size_t end = typed.find(paste_end);
    while (end == typed.npos && !ended && !stop.raised()) {
      const std::size_t searched = typed.size() - paste_end.size();
      receive(tick);
      end = typed.find(paste_end, searched);
    }
    end = std::min(end, typed.size());
    return paste(paste_start.size(), end, end + paste_end.size());
  }

  /// Where the terminal marks nothing, a line's end with more right behind it is part of a paste. The last one is
  /// Enter.
  wchar_t take_line_end() {
    const LineInfoW& line = *el_wline(editor.get());
    if (!is_command(as_utf8({line.buffer, line.lastchar}))) {
      while (!stop.raised() && receive(paste_gap)) {
      }
      const std::size_t keys = std::min(typed.find_first_of(L"\x04\x1b"), typed.size());
      if (const std::size_t last = typed.find_last_not_of(L"\r\n", keys - 1); last != typed.npos) {
        return paste(0, last + 1, last + 1);
      }
    }
    typed.erase(0, typed.find_first_not_of(L"\r\n"));
    return L'\n';
  }

  std::optional<wchar_t> next_key() {
    while (typed.empty() && !ended && !stop.raised()) {
      follow_terminal();
      receive(tick);
    }
    if (stop.raised()) return L'\n';  // Which leaves the cursor below the text.
    if (typed.empty()) return std::nullopt;
    while (typed.size() < paste_start.size() && paste_start.starts_with(typed) && receive(tick)) {
    }
    if (typed.starts_with(paste_start)) return take_marked_paste();
    if (is_line_end(typed.front())) return take_line_end();
    const wchar_t key = typed.front();
    typed.erase(0, 1);
    return key;
  }

  /// No exception may pass through libedit.
  static int on_key(EditLine* editor, wchar_t* key) try {
    const auto next = of(editor).next_key();
    *key = next.value_or(0);
    return next ? 1 : 0;
  } catch (const std::exception&) {
    return -1;
  }

  static unsigned char on_paste(EditLine* editor, wint_t /*key*/) {
    el_winsertstr(editor, std::exchange(of(editor).pasted, {}).c_str());
    return CC_REFRESH;
  }

  static const wchar_t* on_prompt(EditLine* /*editor*/) { return L"> "; }
};

line_editor::line_editor(detail::os::interrupt_watch& stop, std::function<bool(std::string_view)> is_command) {
  std::setlocale(LC_CTYPE, "C.UTF-8");  // For libedit, which shows text through the C library.
  state_ = std::make_unique<state>(stop, std::move(is_command));
  EditLine* editor = state_->editor.get();
  if (!editor || !state_->earlier) throw error("cannot start the line editor");
  HistEventW unused{};
  history_w(state_->earlier.get(), &unused, H_SETSIZE, 1000);
  el_wset(editor, EL_HIST, history_w, state_->earlier.get());
  el_wset(editor, EL_CLIENTDATA, state_.get());
  el_wset(editor, EL_EDITOR, L"emacs");
  el_wset(editor, EL_PROMPT, state::on_prompt);
  el_wset(editor, EL_GETCFN, state::on_key);
  el_wset(editor, EL_ADDFN, L"paste", L"Insert what was pasted", state::on_paste);
  for (const auto& [key, action] : {std::pair{L"^^", L"paste"},
                                    {L"^R", L"em-inc-search-prev"},
                                    {L"^W", L"ed-delete-prev-word"},
                                    {L"\\e[3~", L"ed-delete-next-char"}}) {
    el_wset(editor, EL_BIND, key, action, nullptr);
  }
  el_wset(editor, EL_PREP_TERM, 1);
  state_->send(mark_pastes);
}

line_editor::~line_editor() { state_->send(unmark_pastes); }

std::optional<std::string> line_editor::read() {
  int count = 0;
  const wchar_t* got = el_wgets(state_->editor.get(), &count);
  el_wset(state_->editor.get(), EL_PREP_TERM, 1);
  if (!got || state_->stop.must_end()) {
    state_->send("\n");
    return std::nullopt;
  }
  if (state_->stop.raised()) {
    state_->stop.carry_on();
    state_->typed.clear();
    return "";
  }
  std::wstring text(got, count);
  text.erase(text.find_last_not_of(L"\r\n") + 1);
  HistEventW unused{};
  if (!text.empty()) history_w(state_->earlier.get(), &unused, H_ENTER, text.c_str());
  return as_utf8(text);
}

}  // namespace moraine::server
