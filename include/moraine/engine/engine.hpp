// The library's entry point: a loaded model that answers requests.
#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <future>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "moraine/engine/errors.hpp"
#include "moraine/engine/generation.hpp"
#include "moraine/engine/request.hpp"
#include "moraine/engine/status.hpp"
#include "moraine/plan/plan.hpp"

namespace moraine {

/// The callbacks may be empty, and may run on the engine's thread. Those about loading run for every load.
struct engine_options {
  std::filesystem::path model{};  ///< A GGUF file, or any shard of one.
  moraine::wishes wishes{};
  std::optional<std::filesystem::path> chat_template{};  ///< A Jinja file to use in place of the model's template.

  /// The model has no usable template, so only raw prompts will work. Throwing from here abandons loading.
  std::function<void(const std::string& reason)> on_no_chat{};
  std::function<void(const moraine::plan&)> on_plan{};  ///< Before any weight is read.
  std::function<void(double share)> on_progress{};      ///< While weights are read, up to 1.
  /// For each thing that went other than planned, also while answering or being destroyed. It must not throw.
  std::function<void(const std::string&)> on_warning{};

  /// Gets what the expert caches have learned, in the form of `wishes::expert_ranking`: between requests once
  /// `ranking_interval` has passed, and when the engine is destroyed. It must not throw.
  std::function<void(std::span<const int>)> on_ranking{};
  std::optional<std::chrono::milliseconds> ranking_interval = std::chrono::minutes(10);

  /// An engine that finishes no layer and no token in this time fails as if its GPU had.
  std::chrono::milliseconds stall_limit = std::chrono::minutes(10);

  /// Where prefixes go that RAM has no room for, and all of them at the end. A later engine finds them there.
  std::optional<std::filesystem::path> prefix_folder{};
  std::uint64_t prefix_disk_bytes = std::uint64_t{32} << 30;

  /// A GGUF file with the model's draft head. Default: the one in the model or beside it, if there is one.
  std::optional<std::filesystem::path> draft_head{};
  /// A GGUF file with the model's n-gram table. Default: the model's own.
  std::optional<std::filesystem::path> ngram_table{};

  std::optional<std::chrono::milliseconds> idle_unload{};  ///< Unloads after this long without a request.
  bool start_unloaded = false;                             ///< Plans, but leaves the weights to the first request.

  /// Unloading also ends the CUDA context, which holds about 500 MiB of VRAM. All of the process's other memory and
  /// streams on those GPUs would go with it, so set this only if the engine is their one user.
  bool owns_gpus = false;

  /// Hears of each change after construction, but for a fault. It must not throw.
  std::function<void(const residence&)> on_residence{};
  /// Called once, when `fault()` gets a value. It must be brief, and must not use the engine.
  std::function<void()> on_fault{};

  /// Prefixes that release 0.1 saved name no `request::cache_scope`. They serve requests of this one.
  std::string inheriting_scope{};

  /// A GGUF file with the model's picture encoder. Default: the one beside the model, if there is one.
  std::optional<std::filesystem::path> mmproj{};
};

struct tokenize_options {
  bool add_bos = false;       ///< If the model uses one.
  bool parse_special = true;  ///< Whether text such as `<|im_start|>` becomes that token.
};

/// Computes on a thread of its own, up to `plan::sequences` requests at once. Any thread may call any member.
///
///     moraine::engine model({.model = "granite.gguf"});
///     for (const auto& piece : model.generate({.prompt = "Once upon a time"})) std::cout << piece.content;
class engine {
 public:
  /// Returns when the model is ready. Throws `damaged_file`, `unsupported` or `does_not_fit` before reading weights.
  explicit engine(const engine_options& options);

  /// Open requests carry on. An engine that has been moved from can only be assigned to or destroyed.
  engine(engine&&) noexcept = default;
  engine& operator=(engine&&) noexcept = default;

  /// Requests that are still waiting or running fail. After a `fault` nothing is freed, since that could hang.
  ~engine() = default;

  /// Checks and tokenizes the request on the caller's thread, then queues it.
  /// Throws `bad_request`, `queue_full`, or `device_lost` once the GPU has failed.
  generation generate(const request& wanted);

  /// Waits for the whole answer. Throws what `generate` and its result would.
  completion complete(const request& wanted);

  /// Reads `tokens` and hands `row` the logits that follow each of the `last` ones, in order, on the engine's thread.
  /// Returns after the last row.
  void logits(std::span<const token> tokens, int last, const std::function<void(std::span<const float>)>& row);

  /// The length of the prompt that `generate` would read, even if that exceeds the context.
  int count_tokens(const conversation& talk) const;

  /// That prompt itself.
  std::vector<token> tokenize(const conversation& talk) const;

  /// The same as the template has written it.
  std::string render(const conversation& talk) const;

  std::vector<token> tokenize(std::string_view text, tokenize_options options = {}) const;

  /// The bytes that the tokens spell, which need not be whole UTF-8 characters.
  std::string detokenize(std::span<const token> tokens) const;

  answer_syntax syntax() const;

  /// Whether messages may hold pictures. `plan::picture_tokens` is the most that one takes.
  bool reads_pictures() const;

  /// What a request gets for the values that it leaves empty.
  sampling default_sampling() const;

  /// The first plan. Those of later loads have its context, sequences and vocabulary, and fit the rest to the memory
  /// that is free then.
  const moraine::plan& plan() const;

  /// Once no request is open, saves what the destructor would and frees the model's memory. Requests are still
  /// accepted: they load it again, or fail with `load_failed`. Counters carry on. Throws `device_lost` after a fault.
  std::shared_future<void> unload();

  /// Loads the model if need be, and counts as a request for `idle_unload`. The result may hold `load_failed`.
  std::shared_future<void> load();

  /// Never waits for the engine's thread.
  moraine::residence residence() const;

  /// Never waits for the engine's thread. While that is busy, each call has it renew the map for the next call, at most
  /// four times a second.
  expert_map experts() const;

  /// Never waits for the engine's thread.
  engine_status status() const;

  /// Why the engine can compute nothing more, once its GPU has failed or it has stalled.
  std::optional<std::string> fault() const;

  /// What last kept the model from answering, such as a failed disk read, unless a later request has succeeded.
  std::optional<std::string> trouble() const;

 private:
  struct state;
  struct closer {
    void operator()(state* done) const;
  };

  std::unique_ptr<state, closer> state_;
};

}  // namespace moraine
