// `moraine convert` and `moraine logits`: from files to a file.
#include <algorithm>
#include <iostream>

#include "cli/commands.hpp"
#include "cli/profiles.hpp"
#include "moraine/convert/convert.hpp"
#include "moraine/convert/npy.hpp"
#include "moraine/os/signals.hpp"
#include "options/console.hpp"

namespace moraine::server {
namespace {

std::vector<token> read_tokens(const std::filesystem::path& path) {
  auto [shape, tokens] = detail::read_npy<token>(path);
  if (tokens.empty() || shape.empty() || std::cmp_not_equal(shape.back(), tokens.size())) {
    throw error(detail::message(path.string(), ": expected one list of tokens, with at least one in it"));
  }
  return std::move(tokens);
}

}  // namespace

void convert(const convert_options& options) {
  const detail::os::interrupt_watch stop;
  const auto print = progress_printer(std::cout, "converting");
  const auto files = convert_checkpoint(options.folder, options.out, options.type, [&](double share) {
    if (stop.raised()) throw interrupted();  // Unwinding removes the unfinished file.
    print(share);
  });
  for (const std::filesystem::path& file : files) std::cout << "wrote " << file.string() << '\n';
}

void write_logits(const model_settings& settings, const logits_options& options) {
  const detail::os::input_guard inputs;
  const std::vector<token> tokens = read_tokens(options.tokens);
  const int rows = static_cast<int>(std::min<std::size_t>(options.last.value_or(tokens.size()), tokens.size()));
  const detail::os::interrupt_watch stop;
  const auto check_stop = [&] {
    if (stop.raised()) throw interrupted();  // Unwinding removes the unfinished file.
  };

  // The plan gives the width of a row, so a path that cannot be written is found before the weights are read.
  std::optional<detail::npy_writer<float>> out;
  engine_options loading = reporting_to(std::cout, with_given_profile(settings));
  loading.on_plan = [&, print = loading.on_plan](const plan& chosen) {
    if (std::cmp_greater(tokens.size(), chosen.context)) {
      throw prompt_too_long(options.tokens.string(), tokens.size(), chosen.context);
    }
    out.emplace(options.out, std::vector<std::int64_t>{rows, chosen.vocabulary});
    print(chosen);
  };
  loading.on_progress = [&, print = loading.on_progress](double share) {
    check_stop();
    print(share);
  };
  engine(loading).logits(tokens, rows, [&](std::span<const float> row) {
    check_stop();
    out->append(row);
  });
  out->commit();
  std::cout << "wrote " << options.out.string() << '\n';
}

}  // namespace moraine::server
