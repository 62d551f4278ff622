#include "grammar/grammar.hpp"

#include <xgrammar/xgrammar.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <list>
#include <mutex>
#include <thread>
#include <utility>

#include "grammar/answer.hpp"
#include "grammar/utf8.hpp"
#include "moraine/engine/engine.hpp"
#include "moraine/os/process.hpp"

namespace moraine::server {
namespace {

using namespace std::chrono_literals;
using ebnf::answer_grammar;
using ebnf::grammar_too_large;

constexpr int max_compilers = 2;
constexpr auto mask_limit = 1s;
constexpr std::size_t cache_bytes = 32 << 20;

/// Compiles on threads of its own, since XGrammar cannot be interrupted: a caller stops waiting at the limit, and the
/// result is kept for its next try. The threads share ownership, so that none delays the server's end.
class grammar_store : public std::enable_shared_from_this<grammar_store> {
 public:
  grammar_store(answer_syntax given, std::chrono::duration<double> limit)
      : syntax(std::move(given)),
        characters(syntax.spellings),
        limit_(limit),
        compiler_({syntax.spellings, xgrammar::VocabType::RAW, std::nullopt, syntax.end_tokens}, 1, true, cache_bytes) {
  }

  xgrammar::CompiledGrammar get(const std::string& source) {
    std::unique_lock lock(mutex_);
    const auto known = [&] {
      return std::ranges::find(recent_, source, [](const auto& each) -> auto& { return each->source; });
    };
    if (!changed_.wait_for(lock, limit_, [&] { return known() != recent_.end() || running_ < max_compilers; })) {
      throw queue_full("too many schemas are being compiled; try again shortly");
    }
    if (const auto found = known(); found != recent_.end()) {
      recent_.splice(recent_.begin(), recent_, found);
    } else {
      auto fresh = std::make_shared<entry>(source);
      std::thread([self = shared_from_this(), fresh] { self->compile(*fresh); }).detach();
      recent_.push_front(std::move(fresh));
      ++running_;
    }
    const std::shared_ptr<entry> wanted = recent_.front();
    if (!changed_.wait_for(lock, limit_, [&] { return wanted->done; })) {
      throw grammar_too_large(detail::message("compiling it takes over ", limit_.count(), " seconds"));
    }
    // XGrammar's own words name its source files, and rules that the client never wrote.
    if (!wanted->compiled) throw grammar_too_large("its grammar, most likely a pattern, cannot be compiled");
    return *wanted->compiled;
  }

  const answer_syntax syntax;
  const utf8_masks characters;

 private:
  struct entry {
    explicit entry(std::string text) : source(std::move(text)) {}

    std::string source;
    std::optional<xgrammar::CompiledGrammar> compiled;
    std::size_t bytes = 0;
    bool done = false;
  };

  std::optional<xgrammar::CompiledGrammar> try_compile(const std::string& source) {
    try {
      return compiler_.CompileGrammar(source);
    } catch (const std::exception&) {
      return std::nullopt;
    }
  }

  void compile(entry& work) {
    detail::os::lower_thread_priority();  // Running answers come first.
    auto compiled = try_compile(work.source);
    const std::size_t bytes = work.source.size() + (64 << 10) + (compiled ? compiled->MemorySizeBytes() : 0);

    const std::lock_guard lock(mutex_);
    work.compiled = std::move(compiled);
    work.bytes = bytes;
    work.done = true;
    --running_;
    std::size_t kept = 0;
    std::erase_if(recent_, [&](const auto& each) { return (kept += each->bytes) > cache_bytes && each->done; });
    changed_.notify_all();
  }

  std::chrono::duration<double> limit_;
  xgrammar::GrammarCompiler compiler_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::list<std::shared_ptr<entry>> recent_;  // The last used first.
  int running_ = 0;
};

class grammar_constraint final : public constraint {
 public:
  grammar_constraint(std::shared_ptr<const grammar_store> store, std::string field,
                     const xgrammar::CompiledGrammar& grammar)
      : store_(std::move(store)), field_(std::move(field)), matcher_(grammar) {}

  void mask(std::span<std::uint32_t> allowed) override {
    const auto start = detail::os::thread_time();
    std::int64_t words = std::ssize(allowed);
    DLTensor bits{allowed.data(), {kDLCPU, 0}, 1, xgrammar::GetBitmaskDLType(), &words, nullptr, 0};
    try {
      matcher_.FillNextTokenBitmask(&bits);
    } catch (const std::runtime_error&) {
      throw bad_request(field_, "the answer cannot be continued under this schema");
    }
    store_->characters.restrict(character_, allowed);
    if (detail::os::thread_time() - start > mask_limit) {
      throw bad_request(field_, "the schema is too ambiguous: checking one token took over a second");
    }
  }

  void accept(token drawn) override {
    if (!matcher_.AcceptToken(drawn)) throw bad_request(field_, "the answer cannot be continued under this schema");
    character_ = utf8_masks::after(character_, store_->syntax.spellings[drawn]);
  }

 private:
  std::shared_ptr<const grammar_store> store_;
  std::string field_;
  xgrammar::GrammarMatcher matcher_;
  utf8_masks::state character_ = 0;
};

/// The field to blame when a grammar as a whole is at fault.
const std::string& field_of(const answer_rules& rules) {
  if (rules.format && (rules.format->strict || rules.strict_tools.empty())) return rules.format->field;
  return rules.strict_tools.empty() ? rules.choice_field : rules.strict_tools.begin()->second;
}

}  // namespace

/// The store is made on first use, since sorting the vocabulary takes time and memory.
struct grammars::state {
  const engine& model;
  std::chrono::duration<double> compile_limit;
  std::mutex mutex{};
  std::shared_ptr<grammar_store> store{};

  std::shared_ptr<grammar_store> open() {
    const std::lock_guard lock(mutex);
    if (!store) store = std::make_shared<grammar_store>(model.syntax(), compile_limit);
    return store;
  }
};

grammars::grammars(const engine& model, std::chrono::duration<double> compile_limit)
    : state_(std::make_unique<state>(model, compile_limit)) {}

grammars::~grammars() = default;

std::shared_ptr<constraint> grammars::constrain(const answer_rules& rules, const boost::json::array& tools) const {
  const bool limits_calls = !tools.empty() && (rules.allowed_tools || !rules.strict_tools.empty());
  if (!rules.format && !rules.call_required && !limits_calls) return nullptr;

  const auto store = state_->open();
  for (const bool loose : {false, true}) {
    try {
      const std::string source = answer_grammar(rules, store->syntax.calls, loose).write(tools);
      return std::make_shared<grammar_constraint>(store, field_of(rules), store->get(source));
    } catch (const grammar_too_large& limit) {
      const bool may_loosen = (rules.format && !rules.format->strict) || tools.size() > rules.strict_tools.size();
      if (loose || !may_loosen) {
        throw bad_request(field_of(rules), detail::message("the schema cannot be enforced: ", limit.what()));
      }
    }
  }
  return nullptr;
}

}  // namespace moraine::server
