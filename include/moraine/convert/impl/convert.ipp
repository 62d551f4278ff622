#pragma once

#include <algorithm>
#include <cmath>

#include "moraine/convert/convert.hpp"
#include "moraine/convert/detail/recipes.hpp"
#include "moraine/convert/detail/tokenizer.hpp"

namespace moraine::detail::convert {

/// Weights in memory at once, unless one row has more.
inline constexpr std::int64_t piece_weights = 1 << 18;

struct q8_0_block {
  std::uint16_t scale;
  std::int8_t codes[group_size];
};

inline float largest_magnitude(std::span<const float> weights) {
  // Magnitudes order like their bits, with NaN on top; and a maximum of integers vectorizes.
  std::int32_t bits = 0;
  for (const float weight : weights) bits = std::max(bits, same_bits<std::int32_t>(weight) & 0x7fffffff);
  return same_bits<float>(bits);
}

/// Rounds as ggml does, halves away from zero, so that both give the same bytes.
inline q8_0_block quantize(std::span<const float, group_size> weights) {
  constexpr float under_half = 0.49999997F;
  const float scale = largest_magnitude(weights) / 127;
  const float inverse = std::isnormal(scale) ? 1 / scale : 0;
  q8_0_block block{to_f16(scale), {}};
  for (int i = 0; i < group_size; ++i) {
    const float code = weights[i] * inverse;
    block.codes[i] = static_cast<std::int8_t>(code + std::copysign(under_half, code));
  }
  return block;
}

inline void write_weights(gguf_writer& file, const recipe& tensor, std::span<const float> weights) {
  const format_id format = tensor.target.format;
  const float largest = largest_magnitude(weights);
  if (!std::isfinite(largest)) tensor.source.fail("holds a weight that is infinite or not a number");
  if (largest > (format == format_id::q8_0 ? 127 * from_f16(0x7bff) : from_bf16(0x7f7f))) {
    tensor.source.fail<unsupported>("holds a weight of ", largest, ", too large for ", gguf::type_name(format));
  }

  if (format == format_id::q8_0) {
    std::vector<q8_0_block> blocks(weights.size() / group_size);
    for (std::size_t i = 0; i < blocks.size(); ++i)
      blocks[i] = quantize(weights.subspan(i * group_size).first<group_size>());
    file.write(std::as_bytes(std::span(blocks)));
  } else if (format == format_id::bf16) {
    std::vector<std::uint16_t> halves(weights.size());
    std::ranges::transform(weights, halves.begin(), [](float weight) { return to_bf16(weight); });
    file.write(std::as_bytes(std::span(halves)));
  } else {
    file.write(std::as_bytes(weights));
  }
}

/// Fills `into` with the target's rows from `first` on, with one read for each run that is adjacent in the source.
inline void gather_rows(const recipe& tensor, std::int64_t first, std::span<float> into) {
  const std::int64_t length = tensor.row_length();
  while (!into.empty()) {
    const std::int64_t start = tensor.source_row(first);
    std::int64_t run = 1;
    while (run * length < std::ssize(into) && tensor.source_row(first + run) == start + run) ++run;
    tensor.source.read(start * length, into.first(run * length));
    into = into.subspan(run * length);
    first += run;
  }
}

inline void write_tensor(gguf_writer& file, const recipe& tensor, const std::function<void(double)>& progress) {
  const std::int64_t step = std::max<std::int64_t>(1, piece_weights / tensor.row_length());
  std::vector<float> weights;
  for (std::int64_t first = 0; first < tensor.rows(); first += step) {
    weights.resize(std::min(step, tensor.rows() - first) * tensor.row_length());
    gather_rows(tensor, first, weights);
    write_weights(file, tensor, weights);
    if (progress) progress(file.progress());
  }
}

inline void add_general_keys(gguf_values& values, const std::filesystem::path& folder, format_id type) {
  constexpr std::uint32_t mostly_q8_0 = 7, mostly_bf16 = 32, quantization_version = 2;
  values["general.type"] = gguf_encode(std::string("model"));
  values["general.name"] = gguf_encode((absolute(folder) / "").lexically_normal().parent_path().filename().string());
  values["general.file_type"] = gguf_encode(type == format_id::q8_0 ? mostly_q8_0 : mostly_bf16);
  values["general.quantization_version"] = gguf_encode(quantization_version);
}

/// All of the output that is known before a weight is read.
struct conversion {
  gguf_values values;
  std::vector<float> rope_divisors;
  std::vector<recipe> tensors;
};

inline conversion prepare(const std::filesystem::path& folder, format_id type, const os::file_sizes& unfinished) {
  if (type != format_id::q8_0 && type != format_id::bf16) {
    throw unsupported(message("converting to ", gguf::type_name(type), " is unsupported; choose q8_0 or bf16"));
  }
  if (std::error_code ignored; !is_directory(folder, ignored)) {
    throw error(message(folder.string(), ": not a folder; name the one that holds the checkpoint's config.json"));
  }
  const json_document config = read_json(folder / "config.json");
  const json_document generation = read_optional_json(folder / "generation_config.json");
  const checkpoint_shape model(config.root());
  const checkpoint_rope rope(config.root());
  // First, because matching the tensors proves the sizes that later steps allocate by.
  const recipe_book book(safetensors(folder, unfinished), model, type);

  conversion out{{}, rope.frequency_divisors(model.head_size), {book.recipes().begin(), book.recipes().end()}};
  add_general_keys(out.values, folder, type);
  add_model_keys(out.values, config.root(), model, rope);
  add_sampling_keys(out.values, generation.root());
  add_tokenizer_keys(out.values, folder, config.root(), generation.root(), model.vocabulary);
  return out;
}

}  // namespace moraine::detail::convert

namespace moraine {

void convert_checkpoint(const std::filesystem::path& folder, const std::filesystem::path& out, format_id type,
                        const std::function<void(double)>& progress) {
  using namespace detail;
  const os::input_guard guard;
  auto [values, divisors, tensors] = convert::prepare(folder, type, {});
  std::vector<gguf::tensor> directory;
  if (!divisors.empty()) directory.push_back({"rope_freqs.weight", {std::ssize(divisors), 1, 1, 1}, format_id::f32});
  for (const auto& tensor : tensors) directory.push_back(tensor.target);

  gguf_writer file(out, std::move(values), directory);
  file.write(std::as_bytes(std::span(divisors)));
  for (const auto& tensor : tensors) convert::write_tensor(file, tensor, progress);
  file.commit();
}

void check_checkpoint(const std::filesystem::path& folder, format_id type, const detail::os::file_sizes& unfinished) {
  detail::convert::prepare(folder, type, unfinished);
}

void check_checkpoint_config(std::string_view json) {
  const json_document config("config.json", json);
  const detail::convert::checkpoint_shape shape(config.root());
  const detail::convert::checkpoint_rope rope(config.root());
}

}  // namespace moraine
