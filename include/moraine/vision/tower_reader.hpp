// Reads a tower from the header of its file. Whatever it would not compute as meant is refused.
#pragma once

#include <set>

#include "moraine/core/arena.hpp"
#include "moraine/core/quote.hpp"
#include "moraine/model/arch/keys.hpp"
#include "moraine/picture/picture_rule.hpp"
#include "moraine/vision/tower.hpp"

namespace moraine::detail {

class tower_reader {
 public:
  static constexpr int most_tokens = 16384;  ///< Of one picture: Qwen's own limit.

  explicit tower_reader(const gguf::model& file) : file_(file), in_(file, "clip") {
    if (const auto kind = file.meta().get<std::string>("general.architecture", ""); kind != "clip") {
      throw unsupported(
          message(file.path().string(), ": not a picture encoder: its architecture is ", quote(kind), ", not clip"));
    }
    const std::string key = in_.has("projector_type") ? "projector_type" : "vision.projector_type";
    const std::string kind = in_.text(key, "");
    if (kind != "qwen3vl_merger" && kind != "idefics3")
      in_.refuse(key, "is " + quote(kind) + ". Moraine runs qwen3vl_merger and idefics3");
    qwen_ = kind == "qwen3vl_merger";
    read_sizes();
    bind();
  }

  const tower& result() const { return t_; }

  picture_rule rule() const {
    const int side = t_.token_side();
    if (qwen_) {
      const int least = in_.count("vision.image_min_pixels", 1 << 30, 64 * side * side);
      const int most = in_.count("vision.image_max_pixels", INT32_MAX, INT32_MAX);
      return {grid_rule{side, ceil_div(least, side * side), std::clamp(most / (side * side), 1, most_tokens)}};
    }
    const int tile = t_.table_side * t_.patch_side, tokens = tile / side * (tile / side);
    const int long_side = in_.count("vision.preproc_image_size", 8 * tile, 4 * tile),
              across = ceil_div(long_side, tile);
    return {tile_rule{tile, long_side, tokens, (across * across + 1) * tokens}};
  }

 private:
  using extents = std::array<std::int64_t, 4>;
  static constexpr int step = op::features::step;

  int width(const std::string& key) const {
    const int value = in_.count(key, 1 << 15);
    if (value % step != 0) in_.refuse(key, message("is ", value, ", not a multiple of ", step));
    return value;
  }

  std::array<float, 3> colours(const std::string& key) const {
    const auto values = in_.list<float>(key, 3);
    return {values[0], values[1], values[2]};
  }

  void read_sizes() {
    if (in_.number("use_gelu", 0) == 0) in_.refuse("use_gelu", "is not true");
    t_.width = width("vision.embedding_length");
    t_.heads = in_.count("vision.attention.head_count", 1024);
    if (std::ranges::none_of(op::patch_heads::sizes, [&](int size) { return size * t_.heads == t_.width; }))
      in_.refuse("vision.attention.head_count", "does not give heads of 64 or 72");
    t_.patch_side = in_.count("vision.patch_size", 32);
    if (t_.patch_side % 4 != 0) in_.refuse("vision.patch_size", message("is ", t_.patch_side, ", not a multiple of 4"));
    t_.window = qwen_ ? in_.count("vision.spatial_merge_size", 4, 2) : in_.count("vision.projector.scale_factor", 4);
    const int side = in_.count("vision.image_size", 2048);
    if (side % t_.token_side() != 0) in_.reject("vision.image_size", "is not a whole number of tokens");
    t_.table_side = side / t_.patch_side;
    t_.rope_base = qwen_ ? 10000 : 0;
    t_.epsilon = in_.positive("vision.attention.layer_norm_epsilon", 1e-6F);
    t_.mean = colours("vision.image_mean");
    t_.deviation = colours("vision.image_std");
    if (std::ranges::min(t_.deviation) <= 0) in_.reject("vision.image_std", "is not positive");
    t_.blocks.resize(in_.count("vision.block_count", 256));
    const std::string deep = "vision.is_deepstack_layers";
    if (in_.has(deep) && std::ranges::count(in_.list<bool>(deep, 0), true) > 0)
      in_.refuse(deep, "names layers, as Qwen3-VL's does. Moraine adds no picture to a model's inner layers");
  }

  void bind() {
    const int hidden = width("vision.feed_forward_length"), joined = t_.window * t_.window * t_.width;
    const int output = width("vision.projection_dim");
    t_.parts.emplace_back();
    t_.table = floats({"v.position_embd.weight"}, t_.width, t_.table_side * t_.table_side);
    t_.frames.push_back(frame("v.patch_embd.weight"));
    t_.frames[0].bias = floats({"v.patch_embd.bias"}, t_.width);
    if (qwen_) t_.frames.push_back(frame("v.patch_embd.weight.1"));
    for (std::size_t l = 0; l < t_.blocks.size(); ++l) {
      t_.parts.emplace_back();
      t_.blocks[l] = block(message("v.blk.", l, "."), hidden);
    }
    t_.parts.emplace_back();
    t_.last_norm = norm("v.post_ln");
    if (qwen_) t_.merger.push_back(matrix({"mm.0"}, joined, joined));
    t_.merger.push_back(matrix({qwen_ ? "mm.2" : "mm.model.fc"}, joined, output, qwen_));
    for (const gguf::tensor& each : file_.tensors()) {
      if (!used_.contains(&each)) throw unsupported(about("unsupported", each.name) + "would go unused");
    }
  }

  tower_block block(const std::string& prefix, int hidden) {
    const int width = t_.width;
    std::string up = prefix + "ffn_up", down = prefix + "ffn_down";
    // Older converters gave each of the two the other's name.
    if (const auto* found = file_.find(down + ".weight"); found && found->shape[0] != hidden) std::swap(up, down);
    return {norm(prefix + "ln1"),
            norm(prefix + "ln2"),
            qwen_ ? matrix({prefix + "attn_qkv"}, width, 3 * width)
                  : matrix({prefix + "attn_q", prefix + "attn_k", prefix + "attn_v"}, width, width),
            matrix({prefix + "attn_out"}, width, width),
            matrix({up}, width, hidden),
            matrix({down}, hidden, width)};
  }

  std::string about(const char* verdict, const std::string& name) const {
    return message(file_.path().string(), ": ", verdict, ": tensor ", quote(name), " ");
  }

  const gguf::tensor& require(const std::string& name, const extents& shape) {
    const auto spelt = [](const extents& all) {
      std::string text = message(all[0]);
      for (const std::int64_t each : std::span(all).subspan(1)) text += each > 1 ? message(" x ", each) : "";
      return text;
    };
    const auto* found = file_.find(name);
    if (!found) throw damaged_file(about("damaged", name) + "is missing");
    if (found->shape != shape) {
      throw damaged_file(about("damaged", name) + "has the shape " + spelt(found->shape) +
                         ", but the metadata implies " + spelt(shape));
    }
    if (!is_float(found->format) && found->format != format_id::q8_0) {
      throw unsupported(message(about("unsupported", name), "has the type ", gguf::type_name(found->format),
                                ". An encoder may have F32, F16, BF16 and Q8_0"));
    }
    used_.insert(found);
    return *found;
  }

  /// Puts tensors one after another in the present part.
  std::uint64_t place(const std::vector<const gguf::tensor*>& tensors, bool as_floats) {
    tower_part& part = t_.parts.back();
    const std::uint64_t start = part.bytes;
    for (const gguf::tensor* each : tensors) {
      part.loads.push_back({each, part.bytes, as_floats && each->format != format_id::f32});
      part.bytes += as_floats ? each->shape[0] * each->shape[1] * sizeof(float) : each->bytes;
    }
    part.bytes = round_up(part.bytes, arena::alignment);
    return start;
  }

  std::vector<const gguf::tensor*> require_all(const std::vector<std::string>& names, const char* suffix, int columns,
                                               int rows) {
    std::vector<const gguf::tensor*> found(names.size());
    for (std::size_t i = 0; i < names.size(); ++i) found[i] = &require(names[i] + suffix, {columns, rows, 1, 1});
    return found;
  }

  std::uint64_t floats(const std::vector<std::string>& names, int columns, int rows = 1) {
    return place(require_all(names, "", columns, rows), true);
  }

  tower_norm norm(const std::string& name) {
    return {floats({name + ".weight"}, t_.width), floats({name + ".bias"}, t_.width)};
  }

  tower_matrix frame(const std::string& name) {
    const gguf::tensor& found = require(name, {t_.patch_side, t_.patch_side, 3, t_.width});
    return {place({&found}, false), found.format, t_.width, 3 * t_.patch_side * t_.patch_side};
  }

  /// One or more matrices of `rows` each, as one.
  tower_matrix matrix(const std::vector<std::string>& names, int columns, int rows, bool biased = true) {
    const auto found = require_all(names, ".weight", columns, rows);
    for (const gguf::tensor* each : found) {
      if (each->format != found[0]->format)
        throw unsupported(about("unsupported", each->name) + "has another type than " + found[0]->name);
    }
    tower_matrix out{place(found, false), found[0]->format, rows * static_cast<int>(found.size()), columns};
    if (biased) out.bias = place(require_all(names, ".bias", rows, 1), true);
    return out;
  }

  const gguf::model& file_;
  arch::keys in_;
  bool qwen_ = false;
  tower t_;
  std::set<const gguf::tensor*> used_;
};

}  // namespace moraine::detail
