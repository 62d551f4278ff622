#pragma once

#include <algorithm>
#include <cmath>
#include <deque>
#include <ranges>

#include "moraine/convert/convert.hpp"
#include "moraine/convert/detail/encoder.hpp"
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

inline void write_tensor(gguf_writer& file, const recipe& tensor, const std::function<void(std::int64_t)>& on_weights) {
  const std::int64_t step = std::max<std::int64_t>(1, piece_weights / tensor.row_length());
  std::vector<float> weights;
  for (std::int64_t first = 0; first < tensor.rows(); first += step) {
    weights.resize(std::min(step, tensor.rows() - first) * tensor.row_length());
    gather_rows(tensor, first, weights);
    write_weights(file, tensor, weights);
    on_weights(std::ssize(weights));
  }
}

inline void add_general_keys(gguf_values& values, const std::filesystem::path& folder, format_id type) {
  constexpr std::uint32_t mostly_q8_0 = 7, mostly_bf16 = 32, quantization_version = 2;
  values["general.type"] = gguf_encode(std::string("model"));
  values["general.name"] = gguf_encode((absolute(folder) / "").lexically_normal().parent_path().filename().string());
  values["general.file_type"] = gguf_encode(type == format_id::q8_0 ? mostly_q8_0 : mostly_bf16);
  values["general.quantization_version"] = gguf_encode(quantization_version);
}

/// All of one output file that is known before a weight is read.
struct conversion {
  gguf_values values;
  std::vector<float> rope_divisors;
  std::vector<recipe> tensors;
};

/// The model's file, and then its encoder's if it has one.
inline std::vector<conversion> prepare(const std::filesystem::path& folder, format_id type,
                                       const os::file_sizes& unfinished) {
  if (type != format_id::q8_0 && type != format_id::bf16) {
    throw unsupported(message("converting to ", gguf::type_name(type), " is unsupported; choose q8_0 or bf16"));
  }
  if (std::error_code ignored; !is_directory(folder, ignored)) {
    throw error(message(folder.string(), ": not a folder; name the one that holds the checkpoint's config.json"));
  }
  const json_document config = read_json(folder / "config.json");
  const json_document generation = read_optional_json(folder / "generation_config.json");
  const bool sees = has_encoder(config.root());
  const json_field text_config = text_config_of(config.root());
  const checkpoint_shape model(text_config);
  const checkpoint_rope rope(text_config);
  std::vector<conversion> files(sees ? 2 : 1);
  for (conversion& each : files) add_general_keys(each.values, folder, type);

  // First, because matching the tensors proves the sizes that later steps allocate by.
  safetensors weights(folder, unfinished);
  recipe_book book(weights, type);
  book.add_language_model(model, sees ? "model.text_model." : "model.");
  if (sees) {
    const encoder_shape encoder(config.root());
    files[1].tensors = encoder_recipes(weights, encoder, type);
    add_encoder_keys(files[1].values, encoder, read_json(folder / "preprocessor_config.json").root());
  }
  weights.check_all_taken();

  conversion& out = files[0];
  out.tensors = std::move(book).recipes();
  out.rope_divisors = rope.frequency_divisors(model.head_size);
  add_model_keys(out.values, text_config, model, rope);
  add_sampling_keys(out.values, generation.root());
  const json_document processor = sees ? read_optional_json(folder / "chat_template.json") : json_document("");
  add_tokenizer_keys(out.values, folder, text_config, generation.root(), processor.root(), model.vocabulary);
  return files;
}

}  // namespace moraine::detail::convert

namespace moraine {

std::vector<std::filesystem::path> convert_checkpoint(const std::filesystem::path& folder,
                                                      const std::filesystem::path& out, format_id type,
                                                      const std::function<void(double)>& progress) {
  using namespace detail;
  const os::input_guard guard;
  std::vector<convert::conversion> files = convert::prepare(folder, type, {});
  std::vector paths{out};
  if (files.size() > 1) paths.push_back((out.parent_path() / "mmproj-") += out.filename());

  std::deque<gguf_writer> writers;
  std::int64_t total = 0, done = 0;
  for (auto& [values, divisors, tensors] : files) {
    std::vector<gguf::tensor> directory;
    if (!divisors.empty()) directory.push_back({"rope_freqs.weight", {std::ssize(divisors), 1, 1, 1}, format_id::f32});
    for (const auto& tensor : tensors) {
      directory.push_back(tensor.target);
      total += tensor.rows() * tensor.row_length();
    }
    writers.emplace_back(paths[writers.size()], std::move(values), directory).write(std::as_bytes(std::span(divisors)));
  }
  const auto count = [&](std::int64_t weights) {
    done += weights;
    if (progress) progress(static_cast<double>(done) / static_cast<double>(total));
  };
  for (std::size_t i = 0; i < files.size(); ++i) {
    for (const auto& tensor : files[i].tensors) convert::write_tensor(writers[i], tensor, count);
  }
  for (gguf_writer& file : writers | std::views::reverse) file.commit();
  return paths;
}

void check_checkpoint(const std::filesystem::path& folder, format_id type, const detail::os::file_sizes& unfinished) {
  detail::convert::prepare(folder, type, unfinished);
}

void check_checkpoint_config(std::string_view json) {
  const json_document config("config.json", json);
  using namespace detail::convert;
  const checkpoint_shape shape(text_config_of(config.root()));
  const checkpoint_rope rope(text_config_of(config.root()));
  if (has_encoder(config.root())) std::ignore = encoder_shape(config.root());
}

}  // namespace moraine
