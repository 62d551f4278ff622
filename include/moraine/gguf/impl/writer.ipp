#pragma once

#include <algorithm>
#include <stdexcept>

#include "moraine/core/base.hpp"
#include "moraine/gguf/detail/types.hpp"
#include "moraine/gguf/writer.hpp"

namespace moraine::detail {

gguf_writer::gguf_writer(const std::filesystem::path& path, gguf_values values, std::span<const gguf::tensor> tensors)
    : file_(path) {
  values.erase("general.alignment");
  std::string header(gguf_magic);
  const auto put = [&](const auto&... fields) { (gguf_append(header, fields), ...); };
  put(gguf_version, std::uint64_t{tensors.size()}, std::uint64_t{values.size()});
  for (const auto& [key, value] : values) {
    if (value.is_array) {
      put(key, gguf_kind::array, value.kind, value.count);
    } else {
      put(key, value.kind);
    }
    header += value.bytes;
  }

  std::uint64_t offset = 0;
  for (const gguf::tensor& tensor : tensors) {
    const std::uint64_t bytes = tensor_bytes(tensor).value_or(0);
    if (bytes == 0) throw std::invalid_argument("the shape of " + tensor.name + " does not suit its format");
    std::uint32_t rank = tensor.shape.size();
    while (rank > 1 && tensor.shape[rank - 1] == 1) --rank;
    put(tensor.name, rank);
    for (const std::int64_t extent : std::span(tensor.shape).first(rank)) put(extent);
    put(tensor.format, offset);
    offset += round_up<std::uint64_t>(bytes, gguf_default_alignment);
    total_ += bytes;
    unwritten_.push_back(bytes);
  }
  std::ranges::reverse(unwritten_);
  file_.append(std::as_bytes(std::span(header)));
  pad();
}

void gguf_writer::write(std::span<const std::byte> bytes) {
  if (bytes.size() > total_ - written_) throw std::logic_error("more bytes written than the tensors hold");
  written_ += bytes.size();
  while (!bytes.empty()) {
    const std::uint64_t piece = std::min<std::uint64_t>(bytes.size(), unwritten_.back());
    file_.append(bytes.first(piece));
    bytes = bytes.subspan(piece);
    unwritten_.back() -= piece;
    if (unwritten_.back() == 0) {
      unwritten_.pop_back();
      pad();
    }
  }
}

void gguf_writer::commit() {
  if (written_ != total_) throw std::logic_error("fewer bytes written than the tensors hold");
  file_.commit();
}

void gguf_writer::pad() {
  static constexpr std::byte zeros[gguf_default_alignment]{};
  file_.append({zeros, round_up<std::uint64_t>(file_.size(), sizeof zeros) - file_.size()});
}

}  // namespace moraine::detail
