#pragma once

#include <algorithm>
#include <charconv>
#include <iomanip>
#include <numeric>

#include "moraine/gguf/detail/header.hpp"
#include "moraine/gguf/model.hpp"

namespace moraine::gguf {
namespace {

using detail::message;

/// What a shard says about the set that it belongs to.
struct split {
  explicit split(const detail::gguf_header& header)
      : number(header.meta.get<std::uint16_t>("split.no", 0)),
        count(std::max<int>(1, header.meta.get<std::uint16_t>("split.count", 1))),  // Merged files say 0.
        tensors(count > 1 ? header.meta.get<std::uint64_t>("split.tensors.count") : header.tensors.size()) {}

  int number;  ///< From 0, while file names count from 1.
  int count;
  std::uint64_t tensors;
};

/// A file name of the form STEM-00002-of-00003.gguf. Any other name is shard 1 of 1.
class shard_name {
 public:
  explicit shard_name(const std::filesystem::path& path) : stem_(path.string()) {
    constexpr std::size_t suffix_size = std::string_view("-00002-of-00003.gguf").size();
    if (stem_.size() < suffix_size) return;
    const char* tail = stem_.data() + stem_.size() - suffix_size;
    int number = 0, count = 0;
    std::from_chars(tail + 1, tail + 6, number);
    std::from_chars(tail + 10, tail + 15, count);
    if (number < 1 || number > count || tail != suffix(number - 1, count)) return;
    number_ = number - 1;
    count_ = count;
    stem_.resize(stem_.size() - suffix_size);
  }

  int number() const { return number_; }
  int count() const { return count_; }
  std::filesystem::path sibling(int number) const { return stem_ + suffix(number, count_); }

  static std::string suffix(int number, int count) {
    return message(std::setfill('0'), "-", std::setw(5), number + 1, "-of-", std::setw(5), count, ".gguf");
  }

 private:
  std::string stem_;
  int number_ = 0;
  int count_ = 1;
};

struct shard {
  /// Opens what should be shard `number` of `count`.
  shard(const std::filesystem::path& path, int number, int count, const detail::os::file_sizes& unfinished)
      : file(path, unfinished), header(detail::gguf_header_parser(file).parse()), set(header) {
    if (set.number == number && set.count == count) return;
    throw damaged_file(message(path.string(), ": by its header it is shard ", set.number + 1, " of ", set.count,
                               ", so it is another file than its name says, or its name should end in ",
                               shard_name::suffix(set.number, set.count)));
  }

  detail::os::file file;
  detail::gguf_header header;
  split set;
};

}  // namespace

std::string_view type_name(format_id format) {
  const auto* type = detail::find_gguf_type(static_cast<std::uint32_t>(format));
  return type ? type->name : "unknown";
}

model::model(const std::filesystem::path& any_shard, const detail::os::file_sizes& unfinished) {
  const shard_name name(any_shard);
  shard named(any_shard, name.number(), name.count(), unfinished);
  const std::uint64_t total = named.set.tensors;

  const auto add = [&](shard&& next) {
    if (next.set.tensors != total) {
      throw damaged_file(message(next.file.path().string(), ": belongs to a model of ", next.set.tensors,
                                 " tensors, but ", any_shard.string(), " to one of ", total));
    }
    for (tensor& each : next.header.tensors) {
      each.shard = next.set.number;
      tensors_.push_back(std::move(each));
    }
    if (shards_.empty()) meta_ = std::move(next.header.meta);
    shards_.push_back(std::move(next.file));
  };
  const auto add_siblings = [&](int first, int last) {
    for (int number = first; number < last; ++number) {
      const auto path = name.sibling(number);
      if (std::error_code ignored; !exists(path, ignored)) {
        throw damaged_file(message(path.string(), ": shard ", number + 1, " of ", name.count(), " is missing"));
      }
      add(shard(path, number, name.count(), unfinished));
    }
  };
  add_siblings(0, name.number());
  add(std::move(named));
  add_siblings(name.number() + 1, name.count());

  sort_names();
  const auto name_of = [&](std::size_t index) -> std::string_view { return tensors_[index].name; };
  if (const auto twice = std::ranges::adjacent_find(by_name_, {}, name_of); twice != by_name_.end()) {
    const auto [first, second] = std::minmax(tensors_[twice[0]].shard, tensors_[twice[1]].shard);
    throw damaged_file(message(shards_[second].path().string(), ": tensor ", detail::quote(name_of(*twice)),
                               " is already in ", first == second ? "this file" : shards_[first].path().string()));
  }
  if (tensors_.size() != total) {
    throw damaged_file(message(path().string(), ": its shards hold ", tensors_.size(), " tensors instead of ", total,
                               ", so one of them comes from another split"));
  }
}

void model::sort_names() {
  by_name_.resize(tensors_.size());
  std::iota(by_name_.begin(), by_name_.end(), 0);
  std::ranges::sort(by_name_, {}, [&](std::size_t index) -> std::string_view { return tensors_[index].name; });
}

void model::join(model other, std::string_view prefix) {
  const auto meant = [&](const tensor& each) { return each.name.starts_with(prefix); };
  std::erase_if(tensors_, meant);
  for (tensor& each : other.tensors_) {
    each.shard += static_cast<int>(shards_.size());
    if (meant(each)) tensors_.push_back(std::move(each));
  }
  std::ranges::move(other.shards_, std::back_inserter(shards_));
  sort_names();
}

bool model::is_outdated() const { return std::ranges::any_of(shards_, &detail::os::file::is_outdated); }

const tensor* model::find(std::string_view name) const {
  const auto name_of = [&](std::size_t index) -> std::string_view { return tensors_[index].name; };
  const auto found = std::ranges::lower_bound(by_name_, name, {}, name_of);
  return found != by_name_.end() && name_of(*found) == name ? &tensors_[*found] : nullptr;
}

const detail::os::file& model::shard_with(const tensor& from, std::uint64_t offset, std::uint64_t bytes) const {
  if (offset > from.bytes || bytes > from.bytes - offset) {
    throw std::out_of_range(message("cannot read ", bytes, " bytes at ", offset, " of tensor ",
                                    detail::quote(from.name), ", which has ", from.bytes));
  }
  return shards_.at(from.shard);
}

void model::read(const tensor& from, std::uint64_t offset, std::span<std::byte> into) const {
  shard_with(from, offset, into.size()).read_at(from.offset + offset, into);
}

void model::prefetch(const tensor& from, std::uint64_t offset, std::uint64_t bytes) const {
  shard_with(from, offset, bytes).prefetch(from.offset + offset, bytes);
}

void model::drop_cache(const tensor& done) const { shards_.at(done.shard).drop_cache(done.offset, done.bytes); }

}  // namespace moraine::gguf
