// The tensors of a checkpoint, in one safetensors file or several.
#pragma once

#include <algorithm>
#include <cstring>
#include <map>
#include <memory>
#include <set>

#include "moraine/convert/detail/text_files.hpp"
#include "moraine/core/checked.hpp"
#include "moraine/core/half.hpp"
#include "moraine/core/tensor.hpp"

namespace moraine::detail::convert {

using extents = std::vector<std::int64_t>;  ///< The slowest axis first: the reverse of GGUF's order.

struct stored_tensor {
  std::shared_ptr<const os::file> file;
  std::string name;
  format_id format{};  ///< f32, f16 or bf16
  extents shape;
  std::uint64_t offset = 0;  ///< From the start of the file.

  std::size_t element_bytes() const { return format == format_id::f32 ? 4 : 2; }

  /// Fills `into` with the elements from `first` on.
  void read(std::uint64_t first, std::span<float> into) const {
    const std::uint64_t start = offset + first * element_bytes();
    if (format == format_id::f32) return file->read_at(start, std::as_writable_bytes(into));
    std::vector<std::uint16_t> halves(into.size());
    file->read_at(start, std::as_writable_bytes(std::span(halves)));
    if (format == format_id::bf16) {
      std::ranges::transform(halves, into.begin(), [](std::uint16_t bits) { return from_bf16(bits); });
    } else {
      std::ranges::transform(halves, into.begin(), [](std::uint16_t bits) { return from_f16(bits); });
    }
  }

  template <class Error = damaged_file, class... Parts>
  [[noreturn]] void fail(const Parts&... parts) const {
    throw Error(message(file->path().string(), ": tensor ", quote(name), " ", parts...));
  }
};

/// Hands out each tensor once, so that none can be left out of the conversion unnoticed.
class safetensors {
 public:
  explicit safetensors(const std::filesystem::path& folder, os::file_sizes unfinished = {})
      : folder_(folder), unfinished_(std::move(unfinished)) {
    const auto whole = folder / "model.safetensors";
    const auto index_path = folder / "model.safetensors.index.json";
    if (is_present(whole)) {
      add_file(whole);
    } else if (is_present(index_path)) {
      add_shards(read_json(index_path)["weight_map"]);
    } else {
      throw unsupported(message(folder.string(), ": has neither model.safetensors nor model.safetensors.index.json, ",
                                "and weights in other forms are unsupported"));
    }
  }

  bool contains(const std::string& name) const { return remaining_.contains(name); }

  stored_tensor take(const std::string& name, const extents& shape) {
    auto found = remaining_.extract(name);
    if (!found) throw damaged_file(message(folder_.string(), ": the weights lack tensor ", quote(name)));
    if (const stored_tensor& tensor = found.mapped(); tensor.shape != shape) {
      tensor.fail("has the shape ", shown(tensor.shape), ", but config.json implies ", shown(shape));
    }
    return std::move(found.mapped());
  }

  void check_all_taken() const {
    for (const auto& [name, tensor] : remaining_) {
      if (name.ends_with(".rotary_emb.inv_freq")) continue;  // Older checkpoints store what follows from rope_theta.
      tensor.fail<unsupported>("is unsupported: the model that config.json describes has no place for it");
    }
  }

 private:
  static std::string shown(const extents& shape) {
    std::string text;
    for (const std::int64_t extent : shape) text += message(text.empty() ? "" : ", ", extent);
    return "[" + text + "]";
  }

  static format_id read_format(const json_field& dtype) {
    const std::string name = dtype.text();
    if (name == "F32") return format_id::f32;
    if (name == "F16") return format_id::f16;
    if (name == "BF16") return format_id::bf16;
    dtype.refuse("weights must be F32, F16 or BF16");
  }

  void add_shards(const json_field& weight_map) {
    std::set<std::string> names;
    for (const auto& entry : weight_map.object()) {
      const json_field field = weight_map[entry.key()];
      const std::string name = field.text();
      if (name.find_first_of({'/', '\0'}) != std::string::npos) field.fail("must name a file in the same folder");
      names.insert(name);
    }
    for (const std::string& name : names) add_file(folder_ / name);
  }

  /// A file is a 64-bit length, that many bytes of JSON, and the data.
  void add_file(const std::filesystem::path& path) {
    constexpr std::int64_t any = std::numeric_limits<std::int64_t>::max();
    const auto file = std::make_shared<const os::file>(path, unfinished_);
    std::uint64_t header_bytes = 0;
    file->read_at(0, std::as_writable_bytes(std::span(&header_bytes, 1)));
    if (header_bytes > file->size() - sizeof header_bytes) {
      throw damaged_file(message(path.string(), ": truncated, or not a safetensors file (a Git LFS pointer?): ",
                                 "its header claims ", header_bytes, " bytes, but the file has ", file->size()));
    }
    const json_document json(path.string(), read_text(*file, sizeof header_bytes, header_bytes));
    const json_field header = json.root();
    const std::uint64_t data = sizeof header_bytes + header_bytes;

    std::uint64_t end = data;
    for (const auto& entry : header.object()) {
      if (entry.key() == "__metadata__") continue;
      const json_field field = header[entry.key()];
      stored_tensor tensor{file, std::string(entry.key()), read_format(field["dtype"]), {}, 0};
      checked_size bytes = tensor.element_bytes();
      for (const json_field& extent : field["shape"].items()) {
        bytes = checked_multiply(bytes, tensor.shape.emplace_back(extent.integer(0, any)));
      }
      const auto range = field["data_offsets"].items();
      if (range.size() != 2) field["data_offsets"].fail("must hold a start and an end");
      tensor.offset = data + range[0].integer(0, any);
      const std::uint64_t tensor_end = data + range[1].integer(0, any);
      if (checked_add(tensor.offset, bytes) != tensor_end) tensor.fail("has offsets that do not match its shape");
      end = std::max(end, tensor_end);
      if (const auto [old, added] = remaining_.emplace(tensor.name, tensor); !added) {
        tensor.fail("is already in ", old->second.file->path().string());
      }
    }
    if (end > file->size()) {
      throw damaged_file(
          message(path.string(), ": truncated: its tensors need ", end, " bytes, but the file has ", file->size()));
    }
  }

  std::filesystem::path folder_;
  os::file_sizes unfinished_;
  std::map<std::string, stored_tensor> remaining_;
};

}  // namespace moraine::detail::convert
