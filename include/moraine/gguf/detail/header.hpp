// Parses and checks the header of one GGUF file.
#pragma once

#include <algorithm>
#include <bit>

#include "moraine/core/base.hpp"
#include "moraine/core/quote.hpp"
#include "moraine/gguf/detail/trellis_types.hpp"
#include "moraine/gguf/detail/types.hpp"
#include "moraine/gguf/model.hpp"

namespace moraine::detail {

struct gguf_header {
  gguf::metadata meta;
  std::vector<gguf::tensor> tensors;
};

class gguf_header_parser {
 public:
  explicit gguf_header_parser(const os::file& file) : file_(file) {}

  gguf_header parse() {
    read_signature();
    const auto tensors = number<std::uint64_t>();
    const auto keys = number<std::uint64_t>();
    check_count(keys, most_keys, "metadata keys");
    check_count(tensors, most_tensors, "tensors");

    gguf_header header{{file_.path().string(), read_values(keys)}, {}};
    const auto alignment = header.meta.get("general.alignment", gguf_default_alignment);
    if (!std::has_single_bit(alignment)) fail("general.alignment is ", alignment, ", not a power of two");
    while (header.tensors.size() < tensors) header.tensors.push_back(read_tensor(header.meta));
    place(header, alignment);
    return header;
  }

 private:
  // In a file of many gigabytes the bytes left bound a wrong count too loosely. The largest published header has
  // 11 MB, under a hundred keys, and 1,224 tensors.
  static constexpr std::uint64_t most_header_bytes = 256 * mib;
  static constexpr std::uint64_t most_keys = 1 << 16;
  static constexpr std::uint64_t most_tensors = 1 << 20;

  template <class Error = damaged_file, class... Parts>
  [[noreturn]] void fail(const Parts&... parts) const {
    throw Error(message(file_.path().string(), ": ", parts...));
  }

  void check_count(std::uint64_t count, std::uint64_t most, const char* what) const {
    if (count > most) fail("damaged: the header claims ", count, " ", what);
  }

  /// Throws unless the header can go on for so many more bytes. Returns where they end.
  std::uint64_t require(checked_size bytes) const {
    const checked_size end = checked_add(position_, bytes);
    if (!end) fail("damaged: the size of ", reading_, " overflows 64 bits");
    if (*end > file_.size()) {
      fail("truncated or damaged: ", reading_, " needs ", *end, " bytes, but the file has ", file_.size());
    }
    if (*end > most_header_bytes) fail("damaged: ", reading_, " would make a header of ", *end, " bytes");
    return *end;
  }

  /// The view lasts until the next call.
  std::string_view take(std::uint64_t bytes) {
    const std::uint64_t end = require(bytes);
    if (const std::uint64_t loaded = buffer_.size(); end > loaded) {
      buffer_.resize(std::min(file_.size(), end + mib / 4));
      file_.read_at(loaded, std::as_writable_bytes(std::span(buffer_)).subspan(loaded));
    }
    return {buffer_.data() + std::exchange(position_, end), bytes};
  }

  template <class T>
  T number() {
    T value;
    take(sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
    return value;
  }

  std::string_view text() { return take(number<std::uint64_t>()); }

  void read_signature() {
    if (file_.size() == 0) fail("not a GGUF file: it is empty");
    if (const auto start = take(std::min<std::uint64_t>(file_.size(), gguf_magic.size())); start != gguf_magic) {
      fail("not a GGUF file: it starts with ", quote(start));
    }
    const auto version = number<std::uint32_t>();
    if (version == gguf_version << 24) fail<unsupported>("big-endian GGUF files are unsupported");
    // Version 3 only added the big-endian form.
    if (version != 2 && version != gguf_version)
      fail<unsupported>("GGUF version ", version, " is unsupported; Moraine reads versions 2 and 3");
  }

  gguf_kind read_kind() {
    const auto kind = number<std::uint32_t>();
    if (kind >= std::size(gguf_kinds)) fail("damaged: ", reading_, " has the unknown kind ", kind);
    return gguf_kind{kind};
  }

  gguf_value read_value() {
    gguf_value value;
    value.kind = read_kind();
    if (value.kind == gguf_kind::array) {
      value.is_array = true;
      value.kind = read_kind();
      value.count = number<std::uint64_t>();
      if (value.kind == gguf_kind::array) fail<unsupported>(reading_, " is an array of arrays, which is unsupported");
    }
    const std::uint64_t start = position_;
    const std::uint64_t least_end = require(checked_multiply(value.count, info(value.kind).bytes));
    if (value.kind == gguf_kind::string) {
      for (std::uint64_t i = 0; i < value.count; ++i) text();
    } else {
      take(least_end - start);
    }
    value.bytes = buffer_.substr(start, position_ - start);
    return value;
  }

  gguf_values read_values(std::uint64_t count) {
    gguf_values values;
    while (values.size() < count) {
      reading_ = "the name of a key";
      std::string key(text());
      reading_ = "the key " + quote(key);
      if (!values.emplace(std::move(key), read_value()).second) fail("damaged: ", reading_, " appears twice");
    }
    return values;
  }

  /// Its offset still counts from the start of the data.
  gguf::tensor read_tensor(const gguf::metadata& meta) {
    gguf::tensor tensor;
    reading_ = "the name of a tensor";
    tensor.name = text();
    reading_ = "tensor " + quote(tensor.name);

    const auto rank = number<std::uint32_t>();
    if (rank > tensor.shape.size()) fail("damaged: ", reading_, " has ", rank, " dimensions");
    for (std::int64_t& extent : std::span(tensor.shape).first(rank)) {
      extent = number<std::int64_t>();
      if (extent <= 0) fail("damaged: ", reading_, " has a dimension of ", extent);
    }
    const auto id = number<std::uint32_t>();
    const format_info* type = find_gguf_type(id);
    if (!type) fail<unsupported>(reading_, " has the unsupported type id ", id);
    tensor.format = type->id;
    // Later shards lack the key. Their tensors are checked when they are bound.
    if (meta.get<std::uint16_t>("split.no", 0) == 0) check_trellis_type(file_.path(), meta, tensor);
    if (tensor.shape[0] % type->weights_per_block != 0) {
      fail("damaged: ", reading_, " has rows of ", tensor.shape[0], " weights, but ", type->name, " has blocks of ",
           type->weights_per_block);
    }
    const checked_size bytes = tensor_bytes(tensor);
    if (!bytes) fail("damaged: the size of ", reading_, " overflows");
    tensor.bytes = *bytes;
    tensor.offset = number<std::uint64_t>();
    return tensor;
  }

  /// Checks that the tensors follow one another and end inside the file, and makes their offsets absolute.
  void place(gguf_header& header, std::uint64_t alignment) const {
    const std::uint64_t data = round_up(position_, alignment);
    std::uint64_t end = 0;
    const gguf::tensor* previous = nullptr;
    for (gguf::tensor& tensor : header.tensors) {
      const std::uint64_t start = previous ? round_up(end, alignment) : data;
      if (tensor.offset != start - data) {
        // Forks of ggml give these ids to types of other sizes, and this gap is the only sign of it.
        if (previous) check_trellis_type(file_.path(), header.meta, *previous);
        if (const int id = previous ? static_cast<int>(previous->format) : 0; id >= 41 && id <= 43) {
          fail<unsupported>("tensor ", quote(previous->name), " has type id ", id, " but not the size of ",
                            gguf::type_name(previous->format), ": the file uses an unsupported type, or is damaged");
        }
        fail("damaged: tensor ", quote(tensor.name), " lies at offset ", tensor.offset, " instead of ", start - data);
      }
      tensor.offset = start;
      end = start + tensor.bytes;
      if (end >> 63) fail("damaged: the offset after tensor ", quote(tensor.name), " overflows");
      previous = &tensor;
    }
    if (end > file_.size()) fail("truncated: its tensors need ", end, " bytes, but the file has ", file_.size());
  }

  const os::file& file_;
  std::string buffer_;  ///< The start of the file, as far as it has been read.
  std::uint64_t position_ = 0;
  std::string reading_ = "the header";  ///< For messages.
};

}  // namespace moraine::detail
