#pragma once

#include <boost/algorithm/string/case_conv.hpp>
#include <boost/algorithm/string/erase.hpp>
#include <ranges>

#include "moraine/model/config.hpp"
#include "moraine/picture/picture_layout.hpp"
#include "moraine/vision/encoder_file.hpp"

namespace moraine::detail {
namespace {

/// Whether the model's rope is that of `rope_place`, and so knows a picture's rows and columns.
bool has_picture_axes(const gguf::model& model, const model_config& c) {
  const std::string key = c.architecture + ".rope.dimension_sections";
  const auto sections = model.meta().contains(key) ? model.meta().numbers(key) : std::vector<double>{};
  const int shift = std::ranges::max(c.layers, {}, &layer_config::sparse).attention.block_shift;
  const auto suits = [&](const layer_config& layer) {
    const int by_row = (layer.attention.rope.pairs + 1) / 3, by_column = layer.attention.rope.pairs / 3;
    return sections[1] >= by_row && sections[2] >= by_column &&
           (!layer.sparse() || layer.attention.block_shift == shift);
  };
  return sections.size() >= 3 && std::ranges::all_of(c.layers, suits);
}

bool has_token(const gguf::model& model, std::string_view text) {
  return std::ranges::count(model.meta().get<std::vector<std::string>>("tokenizer.ggml.tokens", {}), text) > 0;
}

/// Why the model can take no encoder of this kind, or nothing.
std::string obstacle_to(const picture_rule& kind, const gguf::model& model, const model_config& c) {
  const bool tiles = std::holds_alternative<tile_rule>(kind.layout);
  const auto& name = c.architecture;
  if (tiles ? name != "llama" : name != "qwen4exp" && name != "qwen35" && name != "qwen35moe")
    return message("it is for ", tiles ? "llama" : "qwen4exp, qwen35 and qwen35moe", ", and the model is ", name);
  if (!tiles && !has_picture_axes(model, c)) return "the model's rope does not take turns between three axes";
  if (c.embedding_scale != 1) return "the model scales its embeddings";
  const std::string_view pad = picture_words::of(kind).pad;
  return has_token(model, pad) ? "" : message("the model has no token ", pad);
}

std::shared_ptr<const picture_encoder> open_encoder(const std::filesystem::path& path, const gguf::model& model,
                                                    const model_config& c) {
  auto encoder = std::make_shared<const picture_encoder>(path);
  std::string obstacle = obstacle_to(encoder->rule(1), model, c);
  if (const int width = encoder->tower().output_width(); obstacle.empty() && width != c.width)
    obstacle = message("its rows have ", width, " values, and the model's have ", c.width);
  if (obstacle.empty()) return encoder;
  throw unsupported(message(path.string(), ": not an encoder for ", model.path().string(), ": ", obstacle));
}

/// The likeliest first. Among equals the alphabet puts BF16 and F16 before F32 and Q8_0.
std::vector<std::filesystem::path> encoders_beside(const gguf::model& model) {
  const auto name_of = [](const std::filesystem::path& path) { return boost::to_lower_copy(path.filename().string()); };
  const std::string own = name_of(model.path());
  std::vector places{std::filesystem::absolute(model.path()).lexically_normal().parent_path()};
  // Repositories keep each size of a large model in a folder, and one encoder for all of them.
  if (model.meta().get<int>("split.count", 1) > 1) places.push_back(places[0].parent_path());
  std::vector<std::tuple<std::size_t, std::ptrdiff_t, std::filesystem::path>> found;
  for (std::size_t place = 0; place < places.size(); ++place) {
    std::error_code ignored;
    for (const auto& each : std::filesystem::directory_iterator(places[place], ignored)) {
      std::string name = name_of(each.path());
      if (name.find("mmproj") == name.npos || !name.ends_with(".gguf") || !each.is_regular_file(ignored)) continue;
      boost::erase_first(name, "mmproj-");
      found.emplace_back(place, own.begin() - std::ranges::mismatch(own, name).in1, each.path());
    }
  }
  std::ranges::sort(found);
  const auto paths = std::views::elements<2>(found);
  return {paths.begin(), paths.end()};
}

}  // namespace
}  // namespace moraine::detail

namespace moraine {

found_encoder find_encoder(const gguf::model& model, const std::optional<std::filesystem::path>& named) {
  using namespace detail;
  const model_config config = read_config(model);
  if (named) return {open_encoder(*named, model, config), {}};
  found_encoder found;
  const auto paths = encoders_beside(model);
  const auto takes = [&](const picture_rule& kind) { return obstacle_to(kind, model, config).empty(); };
  if (paths.empty() || (!takes({grid_rule{}}) && !takes({tile_rule{}}))) return found;
  for (const auto& path : paths) {
    try {
      return {open_encoder(path, model, config), {}};
    } catch (const error& reason) {  // It may be another model's, or its download may not have finished.
      found.warnings.push_back(message("a picture encoder is not used: ", reason.what()));
    }
  }
  return found;
}

void check_encoder(const std::filesystem::path& path, const detail::os::file_sizes& unfinished) {
  const picture_encoder checked(path, unfinished);
}

}  // namespace moraine
