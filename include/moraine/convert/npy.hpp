// NumPy's .npy files, as far as tokens and logits need them: row-major, little-endian, int32 or float32.
#pragma once

#include <algorithm>
#include <charconv>
#include <concepts>
#include <cstdint>
#include <filesystem>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "moraine/core/base.hpp"
#include "moraine/core/checked.hpp"
#include "moraine/core/error.hpp"
#include "moraine/core/quote.hpp"
#include "moraine/os/file.hpp"

namespace moraine::detail {

template <class T>
concept npy_element = std::same_as<T, std::int32_t> || std::same_as<T, float>;

template <npy_element T>
struct npy_array {
  std::vector<std::int64_t> shape;  ///< The slowest axis first, as in NumPy.
  std::vector<T> values;
};

inline constexpr std::string_view npy_magic = "\x93NUMPY";

template <npy_element T>
inline constexpr std::string_view npy_type = std::same_as<T, float> ? "<f4" : "<i4";

/// A header is a Python literal: {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }
class npy_header {
 public:
  explicit npy_header(const os::file& file) : file_(file) {
    const std::string start = text_at(0, std::min<std::uint64_t>(file.size(), 8));
    if (start.size() < 8 || !start.starts_with(npy_magic)) fail("not a .npy file");
    const int version = static_cast<unsigned char>(start[6]);
    if (version < 1 || version > 3) fail<unsupported>(".npy version ", version, " is unsupported");
    std::uint32_t length = 0;
    const std::size_t length_bytes = version == 1 ? 2 : 4;
    file.read_at(8, std::as_writable_bytes(std::span(&length, 1)).first(length_bytes));
    data_offset_ = 8 + length_bytes + length;
    if (data_offset_ > std::min(file.size(), mib)) fail("truncated or damaged: its header claims ", length, " bytes");
    text_ = text_at(8 + length_bytes, length);
    std::erase(text_, ' ');
  }

  std::string_view type() const { return between("'descr':'", '\''); }

  std::vector<std::int64_t> shape() const {
    std::vector<std::int64_t> extents;
    for (std::string_view rest = between("'shape':(", ')'); !rest.empty();) {
      const std::string_view word = rest.substr(0, rest.find(','));
      const auto [end, failure] = std::from_chars(word.data(), word.data() + word.size(), extents.emplace_back());
      if (failure != std::errc{} || end != word.data() + word.size() || extents.back() < 0) {
        fail("damaged: its shape holds ", quote(word));
      }
      rest.remove_prefix(std::min(rest.size(), word.size() + 1));
    }
    if (extents.size() > 1 && text_.find("'fortran_order':False") == std::string::npos) {
      fail<unsupported>("column-major arrays are unsupported");
    }
    return extents;
  }

  /// The data, which must fill the rest of the file.
  template <class Stored>
  std::vector<Stored> values() const {
    checked_size bytes = sizeof(Stored);
    for (const std::int64_t extent : shape()) bytes = checked_multiply(bytes, extent);
    const checked_size end = checked_add(data_offset_, bytes);
    if (!end) fail("damaged: its size overflows 64 bits");
    if (*end != file_.size()) fail("truncated or damaged: its shape needs ", *end, " bytes, but it has ", file_.size());
    std::vector<Stored> stored(*bytes / sizeof(Stored));
    file_.read_at(data_offset_, std::as_writable_bytes(std::span(stored)));
    return stored;
  }

  template <class Error = damaged_file, class... Parts>
  [[noreturn]] void fail(const Parts&... parts) const {
    throw Error(message(file_.path().string(), ": ", parts...));
  }

 private:
  std::string text_at(std::uint64_t offset, std::size_t size) const {
    std::string text(size, '\0');
    file_.read_at(offset, std::as_writable_bytes(std::span(text)));
    return text;
  }

  std::string_view between(std::string_view opening, char closing) const {
    const std::size_t found = text_.find(opening);
    const std::size_t first = found == std::string::npos ? found : found + opening.size();
    const std::size_t last = text_.find(closing, first);
    if (last == std::string::npos) fail("damaged: its header lacks ", opening, "...", closing);
    return std::string_view(text_).substr(first, last - first);
  }

  const os::file& file_;
  std::string text_;  ///< Without spaces.
  std::uint64_t data_offset_ = 0;
};

/// As int32 it also reads int64, NumPy's default for a list of tokens, if every value fits.
template <npy_element T>
npy_array<T> read_npy(const std::filesystem::path& path) {
  const os::file file(path);
  const npy_header header(file);
  if (header.type() == npy_type<T>) return {header.shape(), header.values<T>()};
  if constexpr (std::integral<T>) {
    if (header.type() == "<i8") {
      const auto wide = header.values<std::int64_t>();
      for (const std::int64_t value : wide) {
        if (!std::in_range<T>(value)) header.fail<unsupported>("the value ", value, " does not fit 32 bits");
      }
      return {header.shape(), {wide.begin(), wide.end()}};
    }
  }
  header.fail<unsupported>("holds elements of type ", quote(header.type()), ", not ",
                           std::integral<T> ? "int32 or int64" : "float32");
}

/// Writes an array of known shape piece by piece. The file appears on `commit`.
template <npy_element T>
class npy_writer {
 public:
  npy_writer(const std::filesystem::path& path, const std::vector<std::int64_t>& shape) : file_(path) {
    std::string extents;
    for (const std::int64_t extent : shape) {
      extents += message(extents.empty() ? "" : ", ", extent);
      unwritten_ *= extent;
    }
    if (shape.size() == 1) extents += ',';
    std::string text = message("{'descr': '", npy_type<T>, "', 'fortran_order': False, 'shape': (", extents, "), }");

    constexpr std::size_t preamble = 10;  // The magic, version 1.0 and the text's length.
    text.resize(round_up<std::size_t>(preamble + text.size() + 1, 64) - preamble, ' ');
    text.back() = '\n';
    const std::string header =
        message(npy_magic, '\1', '\0', static_cast<char>(text.size()), static_cast<char>(text.size() >> 8), text);
    file_.append(std::as_bytes(std::span(header)));
  }

  /// The next values in row-major order: usually one row.
  void append(std::span<const T> values) {
    if (values.size() > unwritten_) throw std::logic_error("more values written than the array's shape holds");
    unwritten_ -= values.size();
    file_.append(std::as_bytes(values));
  }

  void commit() {
    if (unwritten_ != 0) throw std::logic_error("fewer values written than the array's shape holds");
    file_.commit();
  }

 private:
  os::output_file file_;
  std::uint64_t unwritten_ = 1;
};

}  // namespace moraine::detail
