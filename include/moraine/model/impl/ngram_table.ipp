#pragma once

#include "moraine/model/config.hpp"
#include "moraine/model/summary.hpp"

namespace moraine {

void add_ngram_table(gguf::model& file, const std::filesystem::path& named) {
  using namespace detail;
  const model_config config = read_config(file);
  gguf::model table(named);
  const auto refuse = [&](const auto&... why) {
    throw unsupported(message(named.string(), ": not an n-gram table for ", file.path().string(), ": ", why...));
  };
  if (config.ngrams.order == 0) refuse("that model has no use for one");
  if (!table.find("per_layer_token_embd.weight")) refuse("it lacks the tensor per_layer_token_embd.weight");
  // These say where a table has an n-gram's rows. A file with nothing but the table may lack them.
  for (const char* name : {"layer_multipliers", "head_vocab_sizes", "head_offsets"}) {
    const std::string key = message(config.architecture, ".ple.", name);
    using numbers = std::vector<std::uint64_t>;
    if (table.meta().contains(key) && table.meta().get<numbers>(key) != file.meta().get<numbers>(key))
      refuse("they differ in ", key);
  }
  file.join(std::move(table), "per_layer_token_embd.");
}

}  // namespace moraine
